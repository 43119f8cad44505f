"""The smooth functions that are not convex, and the barrier method that minimises them."""
