"""Weighted cross-products: summing them, merging them, and what they say of rank."""
