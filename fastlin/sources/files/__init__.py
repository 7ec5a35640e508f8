"""Files of every format, read by one plan."""
