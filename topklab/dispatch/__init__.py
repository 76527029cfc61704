"""The registry of variants, and the choice among them."""
