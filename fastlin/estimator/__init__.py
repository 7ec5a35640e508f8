"""scikit-learn's protocol, once for all the models."""
