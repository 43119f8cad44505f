"""A perturbed table gives the clean result, or a question that names the column and has a working remedy."""

import json
import random
import re
import shlex

import pytest

from lepcvx import cli, parse

STUDY_NAMES = ("Ames 2019", "Berg 2020", "Cruz 2021", "Diaz 2022", "Egan 2018", "Funk 2017")
STUDY_SIZES = (120, 450, 200, 900, 1500, 310)
EFFECTS = ("effects", "--model", "common", "--json")
# For each table: its command, its header, and the headings that name a role and not a variable.
TABLES = {
    "prevalences": (("convert",), "study n Fever Cough", "study n"),
    "long prevalences": (("convert",), "study symptom events n", "study symptom n"),
    "accuracy": (("convert",), "study TP FP FN TN", "study TP FP FN TN"),
    "paired accuracy": (("convert",), "study test TP FP FN TN", "study test TP FP FN TN"),
    "counts": (("convert",), "study Smoker Ill count", "study count"),
    "subjects": (("convert",), "study Smoker Ill", "study"),
    "two-arm counts": (EFFECTS, "study a n1 c n2", "study a n1 c n2"),
    "two-arm means": (EFFECTS, "study m1 sd1 n1 m2 sd2 n2", "study m1 sd1 n1 m2 sd2 n2"),
    "ratios": (EFFECTS, "study OR lower upper", "study OR lower upper"),
    "arm counts": (EFFECTS, "study arm events n", "study arm events n"),
    "proportions": (EFFECTS, "study events n", "study events n"),
}


def generate_rows(kind, size, generator):
    """Return the rows of one study of `size` subjects, without its name."""

    def draw_count(total):
        return round(total * generator.uniform(0.2, 0.4))

    def draw_cells():
        tp, fp = size // 4 - draw_count(size // 4), draw_count(size)
        return [tp, fp, size // 4 - tp, size - fp]

    combinations = [(smoker, ill) for smoker in ("yes", "no") for ill in ("yes", "no")]
    ratio = generator.uniform(0.5, 2)
    return {
        "prevalences": [[size, draw_count(size), draw_count(size)]],
        "long prevalences": [[name, draw_count(size), size] for name in ("Fever", "Cough")],
        "accuracy": [draw_cells()],
        "paired accuracy": [[name, *draw_cells()] for name in ("CT", "MRI")],
        "counts": [[*levels, draw_count(size)] for levels in combinations],
        "subjects": [list(levels) for levels in combinations + generator.choices(combinations, k=5)],
        "two-arm counts": [[draw_count(size), size, draw_count(size), size + 3]],
        "two-arm means": [[f"{10 * ratio:.1f}", 3.1, size, 12.4, 2.9, size + 3]],
        "ratios": [[f"{ratio * factor:.2f}" for factor in (1, 0.8, 1.25)]],
        "arm counts": [["Aspirin", draw_count(size), size], ["Placebo", draw_count(size), size + 3]],
        "proportions": [[draw_count(size), size]],
    }[kind]


@pytest.fixture
def list_results(write_file, capsys):
    """A function that returns the error for a table, and the results to which its remedies lead."""

    def run_command(command, rows, options=(), depth=3):
        path = write_file("\n".join(",".join(map(str, row)) for row in rows))
        status = cli.main([*command, str(path), *options])
        output, error = capsys.readouterr()
        if status:
            remedies = re.findall(r"`(--.*?)`", error) if depth else []
            branches = (
                run_command(command, rows, (*options, *shlex.split(text)), depth - 1) for text in remedies
            )
            return error, (result for _, results in branches for result in results)
        if command == EFFECTS:
            return "", [
                sorted(
                    (study["name"], round(study["estimate"], 9), round(study["se"], 9))
                    for study in json.loads(output)["studies"]
                )
            ]
        return "", [{study.name: (study.size, set(study.figures)) for study in parse(output).studies}]

    return run_command


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", TABLES)
def test_perturbed_table_gives_clean_result_or_working_remedy(list_results, kind, seed):
    generator = random.Random(f"{kind} {seed}")
    command, header, role_headings = TABLES[kind]
    header = header.split()
    rows = [
        [name, *row]
        for name, size in zip(STUDY_NAMES, STUDY_SIZES, strict=True)
        for row in generate_rows(kind, size, generator)
    ]
    error, (expected,) = list_results(command, [header, *rows])
    assert not error

    nonsense = ["".join(generator.choices("qxzkw", k=length)) for length in (5, 6, 7)]
    renamed = generator.choice(role_headings.split()[1:] or [None])
    header[header.index(renamed or "study")] = nonsense[0]
    if generator.random() < 0.3:
        header[0] = nonsense[1]
    choices = generator.choice([("urban", "rural", "mixed"), range(60, 90), (36.6, 37.1, 37.8, 38.3)])
    values = {name: generator.choice(choices) for name in STUDY_NAMES}
    index = generator.randint(1, len(header))
    header.insert(index, nonsense[2])
    for row in rows:
        row.insert(index, values[row[0]])
    generator.shuffle(rows)

    error, results = list_results(command, [header, *rows])
    assert not error or any(heading in error for heading in nonsense), error
    assert expected in results, error
