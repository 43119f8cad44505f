"""From the model to a certified optimum. docs/method.md gives the equations and their symbols.

x holds the entries of the clique tables that are in the working set, z = M x the masses of a term's cells,
and y a term's multipliers. A price is a negative gradient of the objective, as in (6). Start at `driver`.
"""
