"""Generalised linear models, of which logistic regression is one."""
