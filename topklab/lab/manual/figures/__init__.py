"""The functions that write the manual's blocks, one module for each recording in data/. None of them measures."""
