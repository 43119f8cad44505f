"""Variables, formulas, figures and studies: frozen, exact, and with their source lines."""

from lepcvx.evidence.figure import Contrast, Figure, P, Probability, Quantity, Query
from lepcvx.evidence.formula import ALWAYS, And, Formula, Is, Not, Or, Variable, mentions
from lepcvx.evidence.study import Evidence, Impossible, Settings, Study

__all__ = [
    "ALWAYS",
    "And",
    "Contrast",
    "Evidence",
    "Figure",
    "Formula",
    "Impossible",
    "Is",
    "Not",
    "Or",
    "P",
    "Probability",
    "Quantity",
    "Query",
    "Settings",
    "Study",
    "Variable",
    "mentions",
]
