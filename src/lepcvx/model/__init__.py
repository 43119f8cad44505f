"""Evidence as arrays: the feasible set of each study part, the junction tree, and the maps between them."""
