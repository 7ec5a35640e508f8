"""Suppliers of rows: arrays, frames, generators and files. They know nothing of models."""
