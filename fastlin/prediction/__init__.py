"""Rules that score rows, and the losses of their predictions."""
