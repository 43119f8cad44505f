"""Ranges of a quantity over the optimal face (9) and the identified set, by linear programming (16)."""
