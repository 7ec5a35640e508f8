"""Columns in, terms out: categories and basis functions."""
