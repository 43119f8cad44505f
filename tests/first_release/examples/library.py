"""Pool two studies from Python, and ask what the evidence fixes."""

import lepcvx
from lepcvx import Evidence, P, Study, Variable

smoker, cough = Variable("Smoker"), Variable("Cough")
# The figures are made up.
evidence = Evidence(
    [smoker, cough],
    [
        Study("Town", 200, [P(smoker).equals((60, 200)), P(cough).equals((40, 200))]),
        Study("Clinic", 100, [P(smoker).equals((33, 100))]),
    ],
)
result = lepcvx.pool(evidence)

print(f"objective {result.objective:.10f}, within {result.gap:.0e} of the least")
for query in ("Smoker", "Cough | Smoker"):
    low, high = result.range(query)
    print(f"P({query}) = {result.probability(query):.3f}, and from {low:.3f} to {high:.3f} over all optima")
