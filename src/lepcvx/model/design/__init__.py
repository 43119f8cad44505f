"""Sampling designs: the decomposition of published studies into the parts that are pooled."""
