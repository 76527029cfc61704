"""One package per algorithm: its plan, device source, CPU model and launch."""
