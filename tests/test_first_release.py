"""The examples and the documented library calls of version 0.1.0, copied unchanged, still run."""

import runpy
import shutil
from pathlib import Path

import pytest

import lepcvx

RELEASE = Path(__file__).parent / "first_release"


# Each estimate is the one that version 0.1.0 gave.
@pytest.mark.parametrize(
    ("name", "query", "estimate"),
    [
        ("auditc.csv", "Condition", 0.11297185),
        ("crime.txt", "First", 0.20424622),
        ("kangaroos.txt", "Left", 0.75),
        ("risk_factors.txt", "Disease", 0.19),
        ("toy.txt", "Cancer", 0.15882353),
        ("vte.txt", "CA", 0.07806148),
        ("vte_impossible.txt", "CA", 0.07810943),
    ],
)
def test_example_gives_the_released_estimate(name, query, estimate):
    result = lepcvx.pool(lepcvx.read(RELEASE / "examples" / name))
    assert result.probability(query) == pytest.approx(estimate, abs=1e-8)


@pytest.mark.parametrize(
    ("script", "printed"),
    [("manual.py", "P(Gold & Ddimer) = 16/44"), ("examples/library.py", "P(Smoker) = 0.310")],
)
def test_released_script_runs(script, printed, tmp_path, monkeypatch, capsys):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    shutil.copy(RELEASE / "examples" / "toy.txt", tmp_path)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(script)
    assert printed in capsys.readouterr().out
