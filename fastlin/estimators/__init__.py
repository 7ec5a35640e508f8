"""The scikit-learn protocol, as thin adapters over the models."""
