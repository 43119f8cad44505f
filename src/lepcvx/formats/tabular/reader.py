"""A grid and its `ColumnMapping` to evidence."""

from lepcvx.formats.partial_evidence import PartialEvidence
from lepcvx.formats.tabular.apply.accuracy import read_accuracy
from lepcvx.formats.tabular.apply.counts import read_counts
from lepcvx.formats.tabular.apply.prevalences import read_prevalences
from lepcvx.formats.tabular.grid import Grid
from lepcvx.formats.tabular.mapping import ColumnMapping
from lepcvx.formats.tabular.options import TableOptions
from lepcvx.formats.tabular.table import DataTable

_READERS = {
    "accuracy": read_accuracy,
    "counts": read_counts,
    "prevalences": read_prevalences,
    "subjects": read_counts,
}


def apply_mapping(grid: Grid, mapping: ColumnMapping, options: TableOptions) -> PartialEvidence:
    """Build the studies in `grid`, with the shape, roles and excluded rows of `mapping`."""
    return _READERS[mapping.shape](DataTable.from_mapping(grid, mapping, options), mapping)
