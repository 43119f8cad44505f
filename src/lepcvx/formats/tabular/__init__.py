"""Tables (CSV, TSV, XLSX, data frames) to evidence, in three steps.

1. `load` turns a file into a `Grid` of text cells.
2. `detect` infers a `ColumnMapping` from the grid and the user's options. All layout heuristics are there.
3. `apply` builds the studies from the grid and the mapping. It never imports `detect`.

Where a table has several readings, a step raises a question, whose remedies `questions` tries.
"""
