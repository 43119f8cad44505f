"""Read a table of trials, effect sizes or test accuracy into the studies of one analysis."""
