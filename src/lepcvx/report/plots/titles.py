"""The titles of a query's plot, of its axis and of its columns, in words rather than in query syntax."""

import textwrap

from lepcvx.evidence import ALWAYS, Arithmetic, Contrast, Probability, Variable, collect_probabilities
from lepcvx.evidence.accuracy import AccuracyIndex
from lepcvx.evidence.figure import Operand, get_test_and_condition
from lepcvx.formats import format_expression
from lepcvx.report import messages
from lepcvx.report.plots import canvas
from lepcvx.summary import Answer

# Column titles wrap at this many characters.
COLUMN_TITLE_WIDTH = 18

_ACCURACY_MEASURE_NAMES = {
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "ppv": "positive predictive value",
    "npv": "negative predictive value",
    "lr_positive": "positive likelihood ratio",
    "lr_negative": "negative likelihood ratio",
    "auc": "area under the ROC curve",
    "youden": "Youden index",
}


def get_measure_name(answer: Answer) -> str:
    """Return the name of the measure for the axis label, such as "Probability" or "Odds ratio"."""
    quantity = answer.quantity
    assert quantity
    if accuracy := _parse_accuracy(quantity):
        return _capitalize_first(accuracy[0])
    if isinstance(quantity, Arithmetic):
        operator_matches_kind = {"difference": "-", "ratio": "/"}.get(answer.kind) == quantity.operator
        return answer.kind.capitalize() if operator_matches_kind else "Value"
    return quantity.kind.capitalize() if isinstance(quantity, Contrast) else "Probability"


def format_title(answer: Answer) -> str:
    """Return the plot title. Arithmetic keeps its query syntax, unless it compares two accuracy measures."""
    quantity = answer.quantity
    assert quantity
    if accuracy := _parse_accuracy(quantity):
        title = "{} of {} for {}".format(*accuracy)
    elif isinstance(quantity, Contrast):
        exposed, unexposed = (format_expression(risk.given) for risk in quantity.risks)
        title = f"{quantity.kind} of {format_expression(quantity.event)}: {exposed} against {unexposed}"
    elif isinstance(quantity, Probability):
        condition = "" if quantity.given == ALWAYS else f", given {format_expression(quantity.given)}"
        title = f"probability of {format_expression(quantity.event)}{condition}"
    else:
        left = _parse_accuracy(quantity.left)
        right = _parse_accuracy(quantity.right)
        if not (left and right and left[2] == right[2]):
            return messages.format_formula_label(format_expression(quantity)).replace(" - ", " − ")
        operator = quantity.operator.replace("-", "−")
        title = f"{left[0]} of {left[1]} {operator} {right[0]} of {right[1]}, for {left[2]}"
    return _capitalize_first(messages.format_formula_label(title))


def format_count_titles(answer: Answer) -> list[str]:
    """Return the title of a count column for each probability in the query."""
    assert answer.quantity
    if answer.is_probability:
        return ["Events/total"]
    titles = []
    for probability in collect_probabilities(answer.quantity):
        if isinstance(answer.quantity, Contrast):
            name = format_expression(probability.given)
        elif accuracy := _parse_accuracy(probability):
            name = _capitalize_first(f"{accuracy[0]} of {accuracy[1]}")
        else:
            name = format_expression(probability)
        label = canvas.format_label(messages.format_formula_label(name), 3 * COLUMN_TITLE_WIDTH)
        titles.append(f"{wrap_column_title(label)}\nevents/total")
    return titles


def wrap_column_title(title: str) -> str:
    return textwrap.fill(title, COLUMN_TITLE_WIDTH)


def _parse_accuracy(quantity: Operand) -> tuple[str, str, str] | None:
    """Return the names of the measure, the test and the condition, if `quantity` is an accuracy measure."""
    if isinstance(quantity, AccuracyIndex):
        test = quantity.test.name if isinstance(quantity.test, Variable) else format_expression(quantity.test)
        return _ACCURACY_MEASURE_NAMES[quantity.measure], test, format_expression(quantity.condition)
    if isinstance(quantity, Probability | Contrast) and quantity.accuracy_measure:
        test, condition = map(format_expression, get_test_and_condition(quantity))
        return _ACCURACY_MEASURE_NAMES[quantity.accuracy_measure], test, condition
    return None


def _capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]
