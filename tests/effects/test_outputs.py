"""The effects command, and its text, JSON, report and plots."""

import inspect
import json
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from pytest import approx

from lepcvx import effects
from lepcvx.cli import main


@pytest.fixture
def run_effects(capsys):
    """A function that runs `lepcvx effects` and returns its status, stdout and stderr."""

    def run_command(*arguments):
        status = main(["effects", *map(str, arguments)])
        return status, *capsys.readouterr()

    return run_command


def test_summary_displays_ratios(run_effects, bcg):
    status, stdout, _ = run_effects(bcg, "--measure", "RR")
    assert status == 0
    assert "0.489 (0.330 to 0.726)" in stdout and "I² = 92.2%" in stdout


def test_json_uses_log_scale(run_effects, bcg):
    data = json.loads(run_effects(bcg, "--measure", "RR", "--covariate", "latitude", "--json")[1])
    assert data["coefficients"]["latitude"]["estimate"] == approx(-0.02910172501)
    assert (data["estimate"], data["tau2"]) == approx((0.25146821, 0.07634796396))


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ("--model mh --leave-one-out", "Leave one out"),
        ("--model common --covariate latitude", "Test of the covariates"),
        ("--model bayes --breaks -1 0 --rope -0.1 0.1 --leave-one-out", "tau halfnormal(0.5)"),
        ("--model bayes --pooling none --covariate latitude", "Slope of latitude"),
        ("--model logit --pooling full", "narrower"),
        ("--model logit --pooling none", "baseline log odds"),
    ],
)
def test_command_renders_every_model(run_effects, bcg, options, expected_text):
    assert expected_text in " ".join(run_effects(bcg, *options.split())[1].split())
    assert len(json.loads(run_effects(bcg, *options.split(), "--json")[1])["studies"]) == 13


def test_text_formats_bayes_factor_beyond_float_range(from_text):
    fit = from_text("yi,sei\n100,1\n100,1", model="bayes", pooling="full", prior_mean="normal(100, 1)")
    assert fit.log_bayes_factors[1][1] == approx(10_000 - np.log(3) / 2)
    assert "e+4342" in effects.to_text(fit)


def test_report_escapes_study_names(run_effects, tmp_path):
    table = tmp_path / "t.csv"
    report = tmp_path / "r.html"
    plot = tmp_path / "p.pdf"
    table.write_text("study,yi,vi\n<script>$x^$,1,1\nB,2,1\n")
    assert run_effects(table, "--model", "bayes", "--report", report, "--plot", f"tau={plot}")[0] == 0
    page = report.read_text(encoding="utf-8")
    assert page.count("<svg") == 4 and "<script" not in page and "&lt;script&gt;$x^$" in page
    assert plot.read_bytes().startswith(b"%PDF")


def test_report_path_equal_to_input_is_rejected(run_effects, tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("yi,vi\n1,1\n2,1\n")
    assert run_effects(table, "--report", table)[0] == 2
    assert table.read_text() == "yi,vi\n1,1\n2,1\n"


def test_plots_draw_on_given_axes(bcg):
    fit = effects.analyse(bcg, model="bayes")
    figure = Figure()
    forest, posterior, funnel = figure.subplots(3)
    assert effects.forest_plot(fit, forest) is figure
    assert [label.get_text() for label in forest.get_yticklabels()][:-1] == [
        *fit.studies.names,
        "",
        "Mean effect",
        "New study",
    ]
    effects.posterior_plot(fit, posterior)
    ratio, density = posterior.lines[0].get_data()
    assert np.trapezoid(density, np.log(ratio)) == approx(1, abs=1e-3)
    effects.funnel_plot(fit, funnel)
    points = np.column_stack([np.exp(fit.studies.estimate), np.sqrt(fit.studies.variance)])
    assert np.asarray(funnel.collections[-1].get_offsets()) == approx(points)


def test_forest_plot_has_data_weights_and_subtotals(bcg):
    fit = effects.analyse(bcg, measure="RR", subgroup="allocation", favours=("BCG", "control"))
    (ax,) = effects.forest_plot(fit).axes
    labels = [label.get_text() for label in ax.get_yticklabels()]

    def get_cells(label):
        return [text.get_text() for text in ax.texts if text.xy[1] == labels.index(label) > 1]

    assert get_cells("TPT Madras 1980") == ["505/88,391", "499/88,391", "1.01 (0.89 to 1.14)", "10.2%"]
    assert get_cells("Subtotal") == ["617/112,693", "853/109,826", "0.38 (0.20 to 0.70)", "50.5%"]
    assert "τ² = 0.31; I² = 92%; Q = 152.23 on 12 df, p < 0.0001" in labels
    assert "← Favours BCG" in [text.get_text() for text in ax.texts]
    diamond_limits = [patch.get_xy()[[0, 2], 0] for patch in ax.patches if hasattr(patch, "get_xy")]
    assert np.log(diamond_limits) == approx(
        np.array([pooled.effect.interval for pooled in (*fit.subgroups.values(), fit)])
    )


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("study,a,n1,c,n2,kind\nA,1,9,0,9,x\nA,3,9,2,9,x\nB,4,9,2,9,y", {"subgroup": "kind", "tau": "dl"}),
        ("a,n1,c,n2\n1,9,0,9\n3,9,2,9", {"model": "logit"}),
        ("m1,sd1,n1,m2,sd2,n2\n1,1,9,0,1,9\n3,1,9,2,2,9", {"model": "bayes"}),
        ("events,n,kind\n0,9,x\n0,20,x\n4,9,y\n9,12,y", {"subgroup": "kind", "leave_one_out": True}),
        ("events,n\n0,9\n0,20", {}),
        ("tp,fp,fn,tn\n9,2,1,8\n6,5,4,8\n7,,0,\n20,1,9,30", {"leave_one_out": True}),
        ("study,test,tp,fp,fn,tn\nA,CT,9,2,1,8\nA,US,6,2,4,8", {}),
    ],
    ids=range(7),
)
def test_fit_pickles_and_renders_for_every_data_kind(from_text, text, options):
    fit = from_text(text, progress=lambda *_: None, **options)
    copy = pickle.loads(pickle.dumps(fit))
    assert effects.to_text(copy) == effects.to_text(fit)
    assert not re.search(r"\b(nan|inf)\b", effects.to_text(fit))
    assert len(repr(copy)) < 150 and "<table>" in copy._repr_html_()
    assert list(copy.frames()["studies"].name) == list(fit.studies.names)
    assert set(fit.studies.names) <= {
        tick.get_text() for tick in effects.forest_plot(copy).axes[0].get_yticklabels()
    }


@pytest.mark.parametrize(
    "name", ["analyse", "proportion", "bivariate", "forest_plot", "funnel_plot", "posterior_plot"]
)
def test_docstring_describes_every_parameter(name):
    function = getattr(effects, name)
    entries = re.findall(r"^ *(\w+(?:, \w+)*): ", inspect.getdoc(function), re.MULTILINE)
    assert set(", ".join(entries).split(", ")) == set(inspect.signature(function).parameters)


def test_command_errors_name_flags(run_effects, bcg):
    status, _, error = run_effects(bcg, "--model", "mh", "--tau", "dl")
    assert status == 2 and "--tau does not apply to --model mh" in error


def test_command_skips_heavy_imports(bcg):
    heavy_modules = {"cvxpy", "scipy.stats", "pandas", "matplotlib"}
    script = "import sys; from lepcvx.cli import main; main(sys.argv[1:]);"
    script += f"print(*{heavy_modules} & set(sys.modules), file=sys.stderr)"
    command = [sys.executable, "-c", script, "effects", str(bcg)]
    assert subprocess.run(command, capture_output=True, check=True).stderr.split() == []


@pytest.mark.parametrize(
    "name", ["to_text", "to_html", "to_dict", "forest_plot", "funnel_plot", "posterior_plot"]
)
def test_output_function_rejects_wrong_fit_type(name):
    with pytest.raises(TypeError, match="fit must be a result of analyse, not str"):
        getattr(effects, name)("table.csv")
