"""The spellings of the heading for each role, in order of priority. Compare them by `normalize_heading`."""

from lepcvx.formats.tabular.cells import normalize_heading


def _split_list(text: str) -> tuple[str, ...]:
    return tuple(text.split(", "))


STUDY_HEADINGS = _split_list(
    "study, study name, study label, studlab, study id, sid, studies, trial, "
    "studie, étude, estudio, estudo, 研究"
)
AUTHOR_HEADINGS = _split_list("author, authors, first author, author year, autor, auteur, autore")
# These name the study only if a row is a study. If a row is a subject, they may be variables.
LABEL_HEADINGS = _split_list(
    "slab, name, names, reference, citation, paper, publication, article, source, label, studio"
)
YEAR_HEADINGS = _split_list(
    "year, publication year, year of publication, study year, year of study, pub year, "
    "jahr, année, año, ano, anno, jaar, år, rok, год, 年份, 年"
)
SUBGROUP_HEADINGS = _split_list("subgroup, group, cohort, population, subset, site, centre, center")

# The number of subjects with a row's combination of levels.
COUNT_HEADINGS = _split_list("count, counts, freq, frequency")
# The size of a row's study.
TOTAL_HEADINGS = _split_list(
    "n, total, sample size, ni, size, sample, n total, total n, total sample, total sample size, "
    "total number, denominator, cohort size, study size, sample size n, sample n, effectif, gesamt, "
    "fallzahl, stichprobe, teilnehmer, patienten, muestra, pacientes, amostra, totale, totaal, 样本量, 例数"
) + tuple(
    f"{prefix} {noun}"
    for noun in ("patients", "participants", "subjects", "people")
    for prefix in ("", "n", "no", "no of", "number of", "total")
)
EVENT_HEADINGS = _split_list(
    "events, event, cases, xi, x, r, deaths, positive, positives, responders, "
    "n events, number of events, no of events, n cases, number of cases, no of cases"
)
# The characteristic that each row counts, in a sheet with one column of events.
CHARACTERISTIC_HEADINGS = _split_list(
    "characteristic, characteristics, outcome, outcome name, symptom, symptoms, sign, variable, condition, "
    "comorbidity, finding, complication, adverse event, feature"
)
ARM_HEADINGS = _split_list("treatment, arm, treated, treat, trt, intervention")
TREATED_LABELS = _split_list("treatment, treated, treat, trt, experimental, exp, intervention, active")
CONTROL_LABELS = _split_list(
    "control, controls, usualcare, standardcare, sham, notreatment, ctrl, ctl, placebo, comparator"
)

TEST_HEADINGS = _split_list("test, test name, index test, tests, prueba, teste")
CUTOFF_HEADINGS = _split_list(
    "cutoff, cutpoint, threshold, cutoff value, cutoff point, cutoff score, cut, threshold value, "
    "seuil, schwellenwert, grenzwert, punto de corte, umbral"
)
SENSITIVITY_HEADINGS = _split_list("sensitivity, sens, se, sn, tpr, sensitivität, sensibilité, sensibilidad")
SPECIFICITY_HEADINGS = _split_list("specificity, spec, sp, tnr, spezifität, spécificité, especificidad")

# Normalized headings, for comparison with `GridRow.keys`.
STUDY_NAME_KEYS = frozenset(map(normalize_heading, (*STUDY_HEADINGS, *AUTHOR_HEADINGS, *LABEL_HEADINGS)))
TOTAL_KEYS = frozenset(map(normalize_heading, TOTAL_HEADINGS))
