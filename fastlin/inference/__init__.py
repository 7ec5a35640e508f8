"""Covariances, sandwiches and the table of coefficients."""
