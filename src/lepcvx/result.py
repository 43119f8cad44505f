"""What `pool` returns: the answers, with their text, files and plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from lepcvx.analysis.topics import IndexTest, find_index_tests
from lepcvx.answers import NumericResult, QueryLike
from lepcvx.errors import InputError, format_count
from lepcvx.evidence.formula import Event, to_formula
from lepcvx.formats import format_expression, parse_query
from lepcvx.lazy_types import Axes, DataFrame, PlotFigure
from lepcvx.locking import run_locked
from lepcvx.report import files, messages, text
from lepcvx.report.files import PathLike
from lepcvx.report.views import ReportViews
from lepcvx.summary import Answer, Summary

if TYPE_CHECKING:
    from lepcvx.views_builder import ViewsBuilder


@dataclass(frozen=True, eq=False, repr=False)
class Result(NumericResult):
    """What `pool` returns. A query is text such as "Cancer | Test", or a quantity built with `P`."""

    @run_locked
    def by_study(self, query: QueryLike | int = 0) -> Answer:
        """The answer, with what each of `summary.studies` says by itself in its `by_study`.

        query: any query, or the number of one that was asked, from 0.
        """
        answer = (
            self.summary.queries[self._validate_query_index(query)]
            if isinstance(query, int)
            else self.answer(query)
        )
        return self._attach_studies(answer)

    def to_text(self, full: bool = False) -> str:
        """The summary that the command prints. With `full`, no list is cut."""
        return text.render_text(self.summary, self._build_default_views(full), full)

    def to_json(self) -> str:
        """What `--json` prints."""
        from lepcvx.report import json

        return json.render_json(self.summary)

    def to_listing(self) -> str:
        """Every conjunction, as in output.txt."""
        from lepcvx.report import listing

        return listing.render_listing(self.summary)

    @run_locked
    def to_html(self) -> str:
        """The report, as one self-contained page."""
        from lepcvx.report import html

        summary = self._certified_summary
        builder = self._views_builder
        answers = list(map(self._attach_studies, summary.queries[: html.MAX_PLOTTED_QUERIES]))
        views = builder.add_details(
            builder.build_views(self._tests, text.MAX_TESTS, html.MAX_ROWS), self._tests
        )
        self._problem.options.progress("Drawing the report", 0, None)
        return html.render_report(summary, answers, views)

    def frames(self) -> dict[str, DataFrame]:
        """The queries, margins, studies, fit and the rest, as data frames by name."""
        from lepcvx.report import frames

        return frames.build_frames(self.summary)

    def write_csv(self, directory: PathLike) -> None:
        """Write each frame to NAME.csv in `directory`, safe to open in a spreadsheet."""
        from lepcvx.report import frames

        frames.write_csv_files(self.summary, directory)

    def write_report(self, path: PathLike) -> None:
        """Write the HTML report to `path`."""
        files.validate_output_paths([path], files.get_source_paths(self.evidence))
        files.write_file(path, self.to_html())

    @run_locked
    def plot_forest(self, query: QueryLike | int = 0, ax: Axes | None = None) -> PlotFigure:
        """Each study's counts, value, interval and weight, above the pooled value.

        query: any query, or the number of one that was asked, from 0.
        ax: an axis to draw on, with space on either side for the columns.
        """
        from lepcvx.report.plots import queries

        return queries.plot_forest(self._certified_summary, self.by_study(query), ax)

    @run_locked
    def plot_prevalences(self, ax: Axes | None = None) -> PlotFigure:
        """The pooled probability of every variable, with its interval and prediction interval.

        ax: an axis to draw on, with space on either side for the columns.
        """
        from lepcvx.report.plots import queries

        return queries.plot_prevalences(
            self._certified_summary, self._views_builder.build_prevalences(queries.MAX_STUDIES), ax
        )

    @run_locked
    def plot_accuracy(
        self,
        test: str | Event | int = 0,
        condition: str | Event | None = None,
        ax: Sequence[Axes] | None = None,
    ) -> PlotFigure:
        """Sensitivity and specificity side by side: in each study, or at each cut-off of a number.

        test, condition: a positive result and what it is meant to find, such as "Scan" and "Clot". Or `test`
            alone is the number, from 0, of a test that the queries, tables or figures name.
        ax: a pair of axes to draw on.
        """
        from lepcvx.report.plots import accuracy

        return accuracy.plot_accuracy(
            self._certified_summary,
            self._views_builder.build_detailed_accuracy(self._resolve_test(test, condition)),
            ax,
        )

    @run_locked
    def plot_roc(
        self, test: str | Event | int = 0, condition: str | Event | None = None, ax: Axes | None = None
    ) -> PlotFigure:
        """The studies, the pooled point and the bivariate model in ROC space. A number gets its curve.

        test, condition: as for `plot_accuracy`.
        ax: an axis to draw on.
        """
        from lepcvx.report.plots import roc

        return roc.plot_roc(
            self._certified_summary,
            self._views_builder.build_detailed_accuracy(self._resolve_test(test, condition)),
            ax,
        )

    @run_locked
    def plot_tests(self, ax: Axes | None = None) -> PlotFigure:
        """All tests on one ROC plot, with a line joining the points of a study that compared them.

        ax: an axis to draw on.
        """
        from lepcvx.report.plots import roc_comparison

        summary = self._certified_summary
        tests = self._tests[: roc_comparison.MAX_TESTS]
        accuracies = tuple(map(self._views_builder.build_detailed_accuracy, tests))
        return roc_comparison.plot_tests(summary, ReportViews((), accuracies, len(self._tests)), ax)

    @run_locked
    def plot_influence(self, query: int = 0, ax: Axes | None = None) -> PlotFigure:
        """A query without each study in turn. It needs `pool(..., leave_one_out=True)`.

        query: the number of a query that was asked, from 0.
        ax: an axis to draw on, with space on either side for the columns.
        """
        from lepcvx.report.plots import queries

        return queries.plot_influence(self._certified_summary, self._validate_query_index(query), ax)

    @run_locked
    def plot_evidence_map(self, ax: Axes | None = None) -> PlotFigure:
        """Which study speaks about which variables. `ax` is an axis to draw on."""
        from lepcvx.report.plots import evidence

        return evidence.plot_evidence_map(self.summary, ax)

    @run_locked
    def plot_fit(self, ax: Axes | None = None) -> PlotFigure:
        """Each reported probability against its pooled value. `ax` is an axis to draw on."""
        from lepcvx.report.plots import evidence

        return evidence.plot_fit(self._certified_summary, ax)

    def __str__(self) -> str:
        return self.to_text().rstrip()

    def _repr_html_(self) -> str:
        from lepcvx.report import html_layout

        return html_layout.render_fragment(
            text.build_sections(self.summary, self._build_default_views(False))
        )

    def __repr__(self) -> str:
        status = (
            "NOT THE OPTIMUM"
            if not self.certified
            else "certified optimum"
            if self.convex
            else "local optimum"
        )
        return f"<Result: {status}, objective={self.objective:.10g} gap={self.gap:.1e} rule={self.rule}>"

    @property
    def _certified_summary(self) -> Summary:
        messages.require_optimum(self.summary)
        return self.summary

    @cached_property
    def _views_builder(self) -> ViewsBuilder:
        from lepcvx.views_builder import ViewsBuilder

        return ViewsBuilder(self._evaluator, self.summary, self._request.intervals)

    @cached_property
    def _tests(self) -> tuple[IndexTest, ...]:
        return find_index_tests(self.evidence, self._request.queries)

    @run_locked
    def _build_default_views(self, full: bool) -> ReportViews:
        """Return the prevalences and test accuracy that the summary shows when there is no query."""
        if self._request.queries or not self.certified:
            return ReportViews()
        limits = (None, None) if full else (text.MAX_TESTS, text.MAX_PREVALENCES)
        return self._views_builder.build_views(self._tests, *limits)

    def _attach_studies(self, answer: Answer) -> Answer:
        return self._subgroup_analysis.attach_study_answers(self._views_builder.attach_studies(answer))

    def _validate_query_index(self, index: int) -> int:
        if not isinstance(index, int) or not 0 <= index < len(self._request.queries):
            available = format_count(len(self._request.queries), "query", "queries")
            raise InputError(
                f"there is no query number {index!r}: the result has {available}, counted from 0."
            )
        return index

    def _resolve_test(self, test: str | Event | int, condition: str | Event | None) -> IndexTest:
        if isinstance(test, int) and condition is None and 0 <= test < len(self._tests):
            return self._tests[test]
        if isinstance(test, int) or condition is None:
            available = format_count(len(self._tests), "test")
            raise InputError(
                f"the evidence names {available}. Give a test and its condition, such as 'Scan', 'Clot'."
            )
        names = (
            event if isinstance(event, str) else format_expression(to_formula(event))
            for event in (test, condition)
        )
        query = parse_query("sensitivity({}, {})".format(*names), self.evidence.variables)
        return find_index_tests(self.evidence, [query])[0]
