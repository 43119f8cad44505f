"""Render a summary as text, listing, JSON, data frames, HTML and plots. This package never solves."""
