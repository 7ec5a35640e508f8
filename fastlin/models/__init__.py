"""A folder for each model, with its statistics, passes and estimator side by side."""
