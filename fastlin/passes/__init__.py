"""What one sweep computes from a block of rows. Passes do not know where blocks come from."""
