"""The evidence file: its parser, its writer, and the saved output that echoes it."""
