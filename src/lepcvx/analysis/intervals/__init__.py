"""Profile-likelihood intervals (19) and their adjustment for between-study dispersion (20)."""
