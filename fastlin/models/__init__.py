"""The statistics. Nothing here knows of threads, files or scikit-learn."""
