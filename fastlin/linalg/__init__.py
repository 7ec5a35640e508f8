"""From cross-products to rank, condition and solutions. Nothing here sees a row."""
