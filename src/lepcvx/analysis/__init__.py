"""Analysis of a pooled optimum: ranges, intervals, heterogeneity, fit, influence and agreement."""
