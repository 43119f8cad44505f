"""The arms that headings name, as `events_drug`, `Placebo n/N` and `Control mean (SD)` do."""

import re
from collections.abc import Mapping, Sequence

from lepcvx.formats.tabular.cells import collapse_whitespace, normalize_heading
from lepcvx.formats.tabular.grid import GridRow
from lepcvx.formats.tabular.headings import CONTROL_LABELS, TREATED_LABELS
from lepcvx.formats.tabular.tokens import has_token

# The column of each quantity that an arm has.
type ArmColumns = dict[str, int]

_QUANTITY_PATTERNS = {
    "events": r"(?:events?|cases|deaths|responders|n(?= ?/))(?: ?/ ?(?:n|total))?|[er]",
    "n": r"n|total|size",
    "mean": r"m|mean(?:[ _]*(?:\(|±|\+/?-) ?s[de]m?\)?)?",
    "sd": r"sd",
    "person_time": r"(?:person|patient)[ _.-]?(?:time|years|months|days)|pyears|pyrs|py|pt|time",
}
_HEADING_PATTERNS = [
    (quantity, re.compile(pattern, re.IGNORECASE))
    for quantity, stem in _QUANTITY_PATTERNS.items()
    for pattern in (rf"(?:{stem})(?:[ _.,(]+|$)(?P<label>.*?)\)?", rf"(?P<label>\w.*?)[ _.,(]+(?:{stem})\)?")
]
# The roles of each quantity in the treated and in the control arm.
_ARM_ROLES = {
    "events": ("a", "c"),
    "n": ("n1", "n2"),
    "mean": ("m1", "m2"),
    "sd": ("sd1", "sd2"),
    "person_time": ("t1", "t2"),
}


def find_arms(header: GridRow, rows: Sequence[GridRow]) -> dict[str, ArmColumns]:
    """Return the columns of each arm that has all its quantities, by its label, which may be ""."""
    arms: dict[str, ArmColumns] = {}
    for column, title in enumerate(map(collapse_whitespace, header.cells)):
        matches = [
            (name, match) for name, pattern in _HEADING_PATTERNS if (match := pattern.fullmatch(title[:100]))
        ]
        # The shortest label leaves the longest stem, which is `mean (SD)` and not `SD`.
        quantity, match = min(matches, key=lambda item: len(item[1]["label"]), default=("events", None))
        if match or (title and has_token(rows, column, "total")):
            arm = arms.setdefault(normalize_heading(match["label"] if match else title), {})
            if quantity == "n" and "n" in arm:  # As in `Placebo n`, followed by `Placebo N`.
                arm.setdefault("events", arm.pop("n"))
            arm.setdefault(quantity, column)
    return {
        label: arm
        for label, arm in arms.items()
        if arm.keys() >= {"mean", "n"}
        or ("events" in arm and (len(arm) > 1 or has_token(rows, arm["events"], "total")))
    }


def list_comparisons(
    arms: Mapping[str, ArmColumns], control: str | None
) -> dict[tuple[str, str], dict[str, int]]:
    """Return the roles for each pair of a treated and a control label that `control` and the labels allow."""
    controls = [label for label in arms if control and label == normalize_heading(control)]
    controls = controls or [label for label in arms if label in CONTROL_LABELS]
    controls = controls or [label for label in arms if label not in TREATED_LABELS]
    return {
        (treated, label): {
            _ARM_ROLES[quantity][side]: column
            for side, arm in enumerate((arms[treated], arms[label]))
            for quantity, column in arm.items()
        }
        for label in controls[:3]
        for treated in list(arms)[:4]
        if treated != label
    }
