"""The convex terms of the objective (3), with their values, prices and curvature."""
