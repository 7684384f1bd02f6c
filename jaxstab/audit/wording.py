"""An audit's findings in sentences and tables, for the terminal and the page alike."""

import math

import numpy as np

from jaxstab.audit import row_wording
from jaxstab.audit.findings import COMPARED, AuditFindings, has_learnt, is_random, unit_count
from jaxstab.audit.phrases import Section, counted, interval, number, percent
from jaxstab.intake.validation import IN_FLOAT64, on_time
from jaxstab.questions.compare import verdict
from jaxstab.results.result import Result
from jaxstab.tables.raw import listing

CAUSES = {"": "one row replaced", "sample_": "a fresh sample", "seed_": "the seed alone"}
_METRICS = {
    "auc": "AUC is the chance that a row of a class is ranked above a row outside it: 0.5 is "
    "guessing, and 1 is perfect.",
    "average_precision": "Average precision is how many of the rows ranked at or above a row of a "
    "class are of that class, as a share. Guessing gives the class's share of the table.",
    "brier": "The Brier score is the squared error of the probabilities: lower is better.",
    "f1": "The F1 score is the harmonic mean of precision and recall.",
    "calibration_slope": "A calibration slope below 1 means that predictions are too extreme, and "
    "above 1 too cautious.",
    "accuracy": "Accuracy is the share of right decisions.",
    "balanced_accuracy": "Balanced accuracy is each class's share of right decisions, averaged.",
    "r2": "R² is the share of the target's variance that the predictions explain.",
}


def overview(findings: AuditFindings) -> list[str]:
    data, result = findings.data, next(iter(findings.comparison.values()))
    task = f"classification into {len(data.classes)} classes" if data.classes else "regression"
    size, drawn = f"{len(data.y):,} rows", "rows"
    if data.classes and len(data.classes) == 2:
        task += f", where a probability is that of {data.classes[1]!r}"
    if data.groups is not None:
        by = "of copies" if data.group is None else f"by {data.group!r}"
        size, drawn = f"{size} in {unit_count(data):,} groups {by}", "groups, whole,"
    opening = (
        f"Predicting {data.target!r} ({task}) from {counted(data.x.shape[1], 'feature')}, with "
        f"{size}. Each of {result.trials:,} trials (seed {result.seed}) trains on "
        f"{result.experiment.n:,}"
    )
    if data.time is not None:
        return [
            f"{opening} rows that are consecutive by {data.time!r}, from a random start. It tests "
            f"on {result.meanings['risk'].removeprefix('mean loss on ')}.",
            f"Brackets hold 95% intervals. {on_time(result.experiment)[-1]}",
        ]
    return [
        *data.notes[: data.groups is not None],  # that rows stay together
        f"{opening} random {drawn} and tests on others.",
        "Brackets hold 95% intervals. They are conditional on this table: they cover the chance in "
        "splitting its rows, not how it differs from the population that it came from.",
    ]


def notes(findings: AuditFindings) -> list[str]:
    """What a reader must know before trusting any number."""
    found = [
        f"{name}: {note}"
        for name, result in findings.comparison.items()
        for note in result.notes
        if note.category or note.startswith(IN_FLOAT64)
    ]
    found += [
        f"{name}, without one row: {each.found.failures}"
        for name, each in findings.influential.items()
        if each.found.failures
    ]
    if (refits := findings.refitted) is not None and refits.fits.failures:
        found.append(f"{refits.name}, on bootstrap samples: {refits.fits.failures}")
    found += filter(None, [findings.not_refitted])
    if groups := findings.duplicates:
        examples = "; ".join(listing(findings.data.lines[g].tolist(), 4) for g in groups[:3])
        found.append(
            f"Duplicate rows: {counted(len(groups), 'row')} of the table "
            f"{'occurs' if len(groups) == 1 else 'occur'} more than once, making "
            f"{counted(sum(map(len, groups)) - len(groups), 'extra copy', 'extra copies')} "
            f"(such as lines {examples}). Copies can fall on both sides of a split, which leaks "
            "test rows into training and makes risk and gap look smaller. If they are not separate "
            "observations, audit again with --drop-duplicates."
        )
    return found


def causes(findings: AuditFindings) -> dict[str, str]:
    """What to call each thing that is changed, by the prefix of its quantities."""
    return {prefix: _worded(findings, text) for prefix, text in CAUSES.items()}


def sections(findings: AuditFindings) -> list[Section]:
    parts = [_summary, _scores, _risks, _changes, _differences, *row_wording.PARTS, _method]
    return [section for part in parts if (section := part(findings)) is not None]


def _summary(findings: AuditFindings) -> Section:
    data, sentences, unit = findings.data, [], _unit(findings)
    for name, result in findings.comparison.items():
        risk, train = result["risk"].value, result["train_risk"].value
        if math.isnan(risk):
            sentences.append(f"{name} failed in every trial.")
            continue
        if data.classes:
            fit = f"is wrong on {percent(risk)} of new rows, and {percent(train)} of its "
            fit += "training rows"
            quantity, moves = "churn", "flips {} of its decisions"
        else:
            fit = (
                f"misses {data.target!r} by {number(risk**0.5)} on new rows (root mean square), "
                f"and by {number(train**0.5)} on its training rows"
            )
            quantity, moves = "prediction_change", "moves a prediction by {} on average"
        for metric in findings.metrics[:1]:
            new, own = (number(result[side + metric.name].value) for side in ("", "train_"))
            fit = f"has {metric.title} {new} on new rows, and {own} on its training rows. It {fit}"
        values = (result[cause + quantity].value for cause in CAUSES if cause + quantity in result)
        *one, sample, seed = map(percent if data.classes else number, values)
        fresh = causes(findings)["sample_"]
        if one:
            moves = f"Replacing one training {unit} {moves.format(*one)}, {fresh} {sample}"
        else:
            moves = (
                f"The effect of one {unit} is not measured, since a {unit} of another size changes "
                f"all its random draws. {fresh.capitalize()} {moves.format(sample)}"
            )
        luck = f", and the seed alone {seed}" if is_random(result) else "; the seed plays no part"
        sentences.append(f"{name} {fit}. {moves}{luck}.")
    if data.classes:
        counts = np.bincount(data.y.astype(int))
        sentences.append(
            f"For scale: always answering {data.classes[counts.argmax()]!r} is wrong on "
            f"{percent(1 - counts.max() / counts.sum())} of the rows."
        )
    else:
        sentences.append(f"For scale: always answering the mean misses by {number(data.y.std())}.")
    if data.time is not None:
        sentences[-1] += " That answer takes hindsight, since it comes from the whole table."
        return Section("In short", sentences)
    return Section("In short", [*sentences, *_no_better(findings)])


def _no_better(findings: AuditFindings) -> list[str]:
    if not (names := [name for name in findings.comparison if not has_learnt(findings, name)]):
        return []
    if findings.data.classes and all(each.name != "auc" for each in findings.metrics):
        # Decisions that favour a rare class are wrong more often, and may be far from guesses.
        return [f"So {' and '.join(names)} {'are' if names[1:] else 'is'} wrong at least as often."]
    return [
        f"So {' and '.join(names)} {'do' if names[1:] else 'does'} no better than guessing on this "
        "table. Do not read much into what is said below of single rows."
    ]


def _scores(findings: AuditFindings) -> Section | None:
    sentences, classes = [_METRICS[each.name] for each in findings.metrics], findings.data.classes
    for each in findings.metrics:
        if classes and each.name in ("average_precision", "f1"):
            whose = f"for the class {classes[1]!r}" if len(classes) == 2 else "a mean over classes"
            sentences.append(f"Here the {each.title} is {whose}.")
    sentences.append(f"A positive gap is {_gap_means(findings)}: the training rows score better.")
    rows = []
    for metric in findings.metrics:
        quantities = metric.name, f"train_{metric.name}", f"{metric.name}_gap"
        cells = {k: [each[q] for q in quantities] for k, each in findings.comparison.items()}
        rows += [[name, metric.title, *map(interval, found)] for name, found in cells.items()]
        if any(each.undefined for found in cells.values() for each in found):
            sentences.append(f"A trial has no {metric.title} if {metric.lacking}.")
    header = ["learner", "", "new rows", "training rows", "gap"]
    return Section("Scores", sentences, header, rows) if rows else None


def _risks(findings: AuditFindings) -> Section:
    loss = "the share of wrong decisions" if findings.data.classes else "the mean squared error"
    text = (
        f"Risk is {loss} on rows that were not trained on. The gap is how far that exceeds the "
        f"same on the training rows: a positive gap is {_gap_means(findings)}."
    )
    rows = [
        [name, *(interval(result[quantity]) for quantity in ("risk", "train_risk", "gap"))]
        for name, result in findings.comparison.items()
    ]
    return Section("Risk and gap", [text], ["learner", "risk", "training risk", "gap"], rows)


def _changes(findings: AuditFindings) -> Section:
    data, measured = findings.data, {"prediction_change": "change"}
    unit = f"the predicted {data.target!r}"
    if data.classes:
        measured["churn"] = "churn"
        unit = "the predicted probability" + " of the most affected class" * (len(data.classes) > 2)
    sentences = [
        f"Each trial trains again with one thing changed: one of its {_unit(findings)}s, all of "
        f"them, or only the seed. The change is how far {unit} then moves at new rows, on "
        "average." + " Churn is the share of decisions that flip." * bool(data.classes)
    ]
    sentences += [
        f"{each.name} gives no probabilities, so here and below its decisions count as 0 and 1."
        for each in findings.candidates
        if each.learner.declaration.decides
    ]
    if data.time is not None:
        sentences.append(
            "A row is replaced by the next in time. Another window is the one before, or the next "
            "if none lies before."
        )

    def cell(result: Result, cause: str, quantity: str) -> str:
        if cause + quantity not in result:
            return "not measured"
        is_nil = cause == "seed_" and not _seed_matters(result)
        return "0" if is_nil else interval(result[cause + quantity])

    rows = [
        [name, label, *(cell(result, cause, quantity) for cause in CAUSES)]
        for quantity, label in measured.items()
        for name, result in findings.comparison.items()
    ]
    header = ["learner", "", *causes(findings).values()]
    return Section("What moves the predictions", sentences, header, rows)


def _differences(findings: AuditFindings) -> Section | None:
    titles = {name: _worded(findings, text) for name, text in COMPARED.items()}
    titles |= {metric.name: metric.title for metric in findings.metrics}
    higher = [m.title for m in findings.metrics if m.higher and m.name != "calibration_slope"]
    but = f", but for {' and '.join(higher)}" if higher else ""
    if "calibration_slope" in titles:
        but += "; a calibration slope is best at 1"
    rows = [
        [titles[quantity], f"{a} − {b}", interval(estimate), verdict(a, b, estimate)]
        for (a, b, quantity), estimate in findings.comparison.differences.items()
    ]
    text = (
        "All learners saw the same rows in each trial, so the luck of the split cancels. These "
        f"intervals all hold together, at 95%. A lower value is better, or steadier{but}. "
        "Undecided means that the interval holds 0; more trials narrow it."
    )
    header = ["quantity", "difference", "value", "verdict"]
    return Section("Paired differences", [text], header, rows) if rows else None


def _method(findings: AuditFindings) -> Section:
    data, chosen = findings.data, findings.candidates
    sentences = [f"{each.name}: {each.description}." for each in chosen]
    sentences.append(
        "Intervals are approximate: they cannot allow for a split too rare to be seen."
    )
    if findings.stratified:
        sentences.append(
            "A class is so rare that a sample could lack it. So each sample holds every class in "
            f"proportion, and a {_unit(findings)} is replaced by one of its own class."
        )
    gaps = bool(np.isnan(data.x).any()) and not all(each.as_read for each in chosen)
    if named := [each.name for each in chosen if each.as_read]:
        sentences.append(f"The table reaches {', '.join(named)} as a frame, with any gaps left in.")
    steps = ["missing numbers get the mean of the training rows"] * gaps
    if any(each.built_in for each in chosen):
        scaled = "features" if data.classes else "features and target"
        steps.append(f"the {scaled} are standardized on the training rows")
    if steps:
        sentences.append(f"Preprocessing is fitted inside each trial: {', and '.join(steps)}.")
    if own := [each.name for each in chosen if not each.built_in]:
        sentences.append(f"The features are not rescaled for {', '.join(own)}.")
    once = ["the list of each text column's values"] * any("=" in n for n in data.feature_names)
    once += ["the means that fill gaps in the search for influential rows"] * gaps
    once += ["knn's scale in the search for influential rows"] * ("knn" in findings.influential)
    if once:
        sentences.append(f"Taken once from the whole table, and not refitted: {'; '.join(once)}.")
    return Section("How this was done", [*sentences, *data.notes[data.groups is not None :]])


def _unit(findings: AuditFindings) -> str:
    return "row" if findings.data.groups is None else "group"


def _worded(findings: AuditFindings, text: str) -> str:
    if findings.data.time is not None:
        return text.replace("a fresh sample", "another window")
    return text.replace("row", _unit(findings))


def _gap_means(findings: AuditFindings) -> str:
    return "overfitting" if findings.data.time is None else "overfitting, or drift over time"


def _seed_matters(result: Result) -> bool:
    return is_random(result) or math.isnan(result["seed_prediction_change"].value)
