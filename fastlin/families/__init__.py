"""The distributions of generalised linear models, one in each file."""
