"""Factorisations of the KKT system (8)."""
