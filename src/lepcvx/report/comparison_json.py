"""The JSON schema of `lepcvx compare`."""

from lepcvx.report.json import serialize_json
from lepcvx.summary import Comparison


def render_comparison_json(comparison: Comparison) -> str:
    """Return `comparison` as strict JSON. The keys are a public interface."""
    return serialize_json(
        {
            "rival": comparison.rival,
            "verdict": comparison.verdict,
            "objective": comparison.objective,
            "excess_objective": comparison.excess_objective,
            "largest_difference": comparison.largest_difference,
            "largest_difference_at": comparison.largest_difference_at,
            "unique": comparison.unique,
            "seconds": comparison.seconds,
            "rival_seconds": comparison.rival_seconds,
            "misreadings": comparison.misreadings,
            "notes": comparison.notes,
        }
    )
