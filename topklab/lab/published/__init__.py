"""Other people's designs as they published them, faults included. `topk` never runs these."""
