"""Studies from a table and its `ColumnMapping`. Nothing here assigns a role or excludes a row."""
