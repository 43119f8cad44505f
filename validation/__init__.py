"""Cross-checks, simulations and benchmarks. Run `python -m validation` from the repository root."""
