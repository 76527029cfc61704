"""`topklab.route`."""
