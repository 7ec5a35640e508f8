"""Model files. docs/model-file.md defines the format, which later versions must keep reading."""
