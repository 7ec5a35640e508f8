"""Fast, accurate linear models for very many rows."""
