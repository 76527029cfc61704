"""`topklab report`: running the notebooks, and making one HTML page of them."""
