"""Heuristics that infer the `ColumnMapping` of a `Grid`, and reject a table that is ambiguous."""
