"""Text, HTML, JSON, data frames and plots of an effect-size analysis."""
