"""Files and data frames to a `Grid`."""
