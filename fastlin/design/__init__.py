"""The user's columns in, a model's terms out: bases, categories and their layout."""
