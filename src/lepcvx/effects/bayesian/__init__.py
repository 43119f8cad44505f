"""Bayesian random-effects models, integrated by deterministic quadrature."""
