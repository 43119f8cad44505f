"""The library calls that the manual of version 0.1.0 showed, unchanged. They must keep working."""

# ruff: noqa
# fmt: off

# README.md
import lepcvx

result = lepcvx.pool(lepcvx.read("toy.txt"))
print(result.probability("Cancer | Test"), result.range("Cancer | Test"), result.gap)

# docs/library.md
import lepcvx

evidence = lepcvx.read("examples/vte.txt")
result = lepcvx.pool(evidence)

print(result.probability("CA | RES"), result.range("CA | RES"), result.interval("CA | RES"))
print(result.objective, result.gap, result.unique)

import cvxpy as cp

program = lepcvx.formulate(evidence)
mine = program.probability("CA & RES") >= 0.25 * program.probability("RES")
problem = cp.Problem(program.problem.objective, [*program.problem.constraints, mine])
problem.solve(solver=cp.CLARABEL)
print(problem.value - result.objective, program.probability("CA").value)

comparison = lepcvx.compare(lepcvx.read("examples/toy.txt"), max_iterations=20)
print(comparison.verdict, comparison.excess_objective, comparison.largest_difference)

# docs/evidence.md
import lepcvx
from lepcvx.evidence import Evidence, P, Study, Variable

cancer, test = Variable("Cancer"), Variable("Test")
stage = Variable("Stage", ["I", "II", "III"])
evidence = Evidence(
    [cancer, test, stage],
    [
        Study("A", 70, [P(cancer).equals((7, 70)), P(test & ~cancer).at_most(0.4)]),
        Study("B", 100, [P(stage.is_("II", "III"), given=cancer).between(0.4, 0.6)]),
    ],
)
assert lepcvx.parse(lepcvx.to_text(evidence)) == evidence

# docs/tables.md
import pandas as pd

import lepcvx

frame = pd.DataFrame(
    {"site": [1, 1, 2, 2], "T0": [1, 0, 999, 999], "T1": [1, 0, 1, 0], "people": [16, 28, 7, 6]}
)
evidence = lepcvx.read(frame, study="site", count="people", columns="T0=Gold,T1=Ddimer", missing=999)
print(lepcvx.to_text(evidence))

# docs/report.md
import lepcvx
from matplotlib.figure import Figure

result = lepcvx.pool(lepcvx.read("examples/toy.txt"), queries=["Cancer"])
result.plot_forest("Cancer | Test").savefig("forest.pdf")

figure = Figure(figsize=(10, 3.5), layout="constrained")
left, right = figure.subplots(1, 2)
result.plot_forest(ax=left)
result.plot_fit(ax=right)
figure.savefig("panels.png")

print(result)  # the terminal summary; a notebook shows it as tables
result.write_report("report.html")

frames = result.frames()
print(frames["queries"][["query", "estimate", "interval_low", "interval_high"]])
result.write_csv("results")  # as --csv results does

# docs/effects.md
from lepcvx import effects

fit = effects.analyse("examples/bcg.csv", measure="RR", covariates=["latitude"])
print(fit.slopes["latitude"].interval, fit.tau2)

fit = effects.analyse("examples/bcg.csv", model="bayes", prior_tau="halfcauchy(0.5)")
print(fit.mu.median, fit.new_study.interval, fit.distributions["mu"].cdf(-0.5))
effects.posterior_plot(fit).savefig("posterior.png")
