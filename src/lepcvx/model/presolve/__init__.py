"""Exact per-study presolve: from one part's figures to its feasible set, a full table or a polytope."""
