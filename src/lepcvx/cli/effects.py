"""lepcvx effects TABLE: conventional and Bayesian analyses of effect sizes."""

import argparse
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from lepcvx.cli.arguments import add_output_options, create_parser, parse_plot_argument
from lepcvx.cli.console import run_with_progress, write_stderr, write_stdout
from lepcvx.cli.exit_status import EXIT_SUCCESS
from lepcvx.cli.inputs import SHARED_OPTIONS, add_table_options, parse_role_arguments
from lepcvx.errors import InputError
from lepcvx.formats.tabular.cells import normalize_heading
from lepcvx.lazy_types import PlotFigure
from lepcvx.report import files
from lepcvx.report.json import serialize_json
from lepcvx.report.plots import canvas
from lepcvx.summary import ProgressCallback

if TYPE_CHECKING:
    from lepcvx.effects import Fit

PLOT_KINDS = ("forest", "funnel", "posterior", "tau")
EPILOG = """\
TABLE is a CSV, TSV or XLSX file with one of these headers, or a RevMan export:
  a n1 c n2              events and total, treated then control (or ai bi ci di)
  m1 sd1 n1 m2 sd2 n2    each arm's mean, SD and size
  a t1 c t2              each arm's events and person-time
  estimate se            or yi vi, with ratios on the log scale
  OR LCL UCL             a ratio with its 95% limits (or RR, HR)
  events n               a proportion
  mean sd n              one group's mean
  events person_time     an incidence rate
  r n                    a correlation
  TP FP FN TN            a test's accuracy
  study treatment events total    one arm a row (or mean sd n, or events person_time)
  study treatment outcome         one subject a row"""


def run_command(argv: list[str]) -> int:
    # After the pops and the conversion, `keywords` holds exactly the keyword arguments of `analyse`.
    keywords = vars(_build_parser().parse_args(argv))
    table_path = keywords.pop("table")
    report_path = keywords.pop("report")
    as_json = keywords.pop("json")
    plots = [parse_plot_argument(argument, PLOT_KINDS) for argument in keywords.pop("plot")]
    files.validate_output_paths(filter(None, [report_path, *(path for _, path in plots)]), [table_path])
    keywords = convert_table_keywords(keywords)

    # Imported late because it loads NumPy, which --help and argument errors do not need.
    from lepcvx import effects
    from lepcvx.effects.output.pages import list_page_paths

    fit = run_with_progress(lambda progress: effects.analyse(table_path, progress=progress, **keywords))
    # A plot that does not apply to this fit raises InputError here, before any output.
    plot_pages = run_with_progress(lambda _: [(_draw_pages(fit, kind), path) for kind, path in plots])
    page_paths = {path: list_page_paths(path, len(pages)) for pages, path in plot_pages}
    files.validate_output_paths(chain.from_iterable(page_paths.values()), [table_path])
    try:
        write_stdout(serialize_json(effects.to_dict(fit)) if as_json else effects.to_text(fit))
    finally:
        if report_path:
            files.write_file(report_path, run_with_progress(lambda _: effects.to_html(fit)))
        for pages, path in plot_pages:
            contents = run_with_progress(partial(_render_plot, pages, path))
            for page_path, content in zip(page_paths[path], contents, strict=True):
                files.write_file(page_path, content)
            if len(contents) > 1:
                write_stderr(f"The forest plot has {len(contents)} pages: {path} to {page_paths[path][-1]}.")
    return EXIT_SUCCESS


def convert_table_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the parsed `keywords`, with the options of `SHARED_OPTIONS` as `analyse` takes them."""
    keywords = dict(keywords)
    roles = parse_role_arguments(keywords.pop("roles"))
    ignored = [heading for argument in keywords["ignore"] or () for heading in argument.split(",")]
    keywords["ignore"] = (*ignored, *roles.pop("attribute", ()))
    for role, headings in roles.items():
        if len(set(map(normalize_heading, headings))) > 1:
            raise InputError(
                f"--column gives the role {role} to several columns; choose one", option="columns"
            )
    keywords["columns"] = {role: headings[0] for role, headings in roles.items()}
    return keywords | {name: tuple(keywords[name] or ()) for name in ("missing", "keep_rows", "skip_rows")}


def _draw_pages(fit: Fit, kind: str) -> list[PlotFigure]:
    from lepcvx import effects

    if kind == "forest":
        return effects.draw_forest_pages(fit)
    if kind == "funnel":
        return [effects.funnel_plot(fit)]
    return [effects.posterior_plot(fit, of="tau" if kind == "tau" else "mu")]


def _render_plot(pages: list[PlotFigure], path: str, progress: ProgressCallback) -> list[bytes]:
    from lepcvx.effects.output.pages import render_pages

    image_format = canvas.get_image_format(path)
    return render_pages(pages, image_format, lambda index: progress(f"drawing {path}", index, len(pages)))


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that determine how the table is read."""
    add_option = parser.add_argument_group("data").add_argument
    add_option(
        "--measure",
        type=str.upper,
        help="OR, RR or RD; MD or SMD; IRR or IRD (default: the review's, or the first)",
    )
    add_option("--outcome", metavar="NAME", help="the outcome to analyse, by name or RevMan number")
    add_repeatable = partial(add_option, action="append", default=[])
    add_repeatable("--where", metavar="COLUMN=VALUE", help="only these rows; also !=, <, <=, >, >=")
    add_option("--subgroup", metavar="COLUMN", help="a fit for each value; none pools a review's subgroups")
    add_option(
        "--correction", type=float, default=0.5, metavar="C", help="added if a cell is 0 (default: 0.5)"
    )
    add_repeatable("--covariate", dest="covariates", metavar="COLUMN", help="may be repeated")
    add_option("--cluster", metavar="COLUMN", help="rows of one study (default: by its name), or none")
    add_option("--control", metavar="LABEL", help="the control arm, as a cell or a heading names it")
    add_table_options(parser, SHARED_OPTIONS)


def _build_parser() -> argparse.ArgumentParser:
    parser = create_parser("effects", "Meta-analysis of effect sizes, conventional or Bayesian.", EPILOG)
    parser.usage = "lepcvx effects TABLE [options]"
    parser.add_argument("table", metavar="TABLE", help="one study a row; see below")

    add_data_options(parser)

    add_option = parser.add_argument_group("model").add_argument
    add_option(
        "--model",
        type=str.lower,
        help="random, common, mh, peto, bayes or logit (default: the review's, or random)",
    )
    add_option("--tau", type=str.lower, metavar="METHOD", help="reml (default), dl, pm or ml")
    add_option(
        "--interval", type=str.lower, metavar="RULE", help="wald, knha, or the wider of the two (default)"
    )
    add_option("--level", type=float, default=0.95, help="the level of the intervals (default: 0.95)")
    add_option("--leave-one-out", action="store_true", help="refit without each study")

    add_option = parser.add_argument_group("bayes and logit, with ratios on the log scale").add_argument
    add_option("--pooling", type=str.lower, help="partial (default), full or none")
    add_option("--prior-mean", metavar="P", help="such as 'normal(0, 10)'")
    add_option(
        "--prior-tau",
        metavar="P",
        help="halfnormal(0.5), halfcauchy(0.5), uniform(0, 4) or lognormal(0, 0.5)",
    )
    add_option("--prior-slope", metavar="P", help="such as 'normal(0, 1)', for each covariate")
    add_option("--above", type=float, metavar="X", help="the probability of an effect above X (default: 0)")
    add_option(
        "--breaks", type=float, nargs="+", default=[], metavar="X", help="the probability between each pair"
    )
    add_option(
        "--rope", type=float, nargs=2, metavar=("LOW", "HIGH"), help="the region of practical equivalence"
    )

    add_option = add_output_options(parser, PLOT_KINDS).add_argument
    add_option(
        "--favours", nargs=2, metavar=("LEFT", "RIGHT"), help="what each side of the forest plot favours"
    )
    return parser
