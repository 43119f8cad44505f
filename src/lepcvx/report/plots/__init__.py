"""Plots. Each `plot_*` function draws on the given axes, or on a new figure, and returns the figure."""
