"""An audit's findings in sentences and tables, for the terminal and the page alike."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jaxstab.audit.findings import Findings, is_random
from jaxstab.questions.compare import verdict
from jaxstab.questions.ranking import cell
from jaxstab.results.result import Result
from jaxstab.stats.estimate import Estimate
from jaxstab.tables.raw import listing

CAUSES = {"": "one row replaced", "sample_": "a fresh sample", "seed_": "the seed alone"}
_COMPARED = {
    "risk": "risk",
    "gap": "gap",
    "prediction_change": "change from one row",
    "sample_prediction_change": "change from a fresh sample",
}


@dataclasses.dataclass(frozen=True)
class Section:
    """A title, sentences, and perhaps a table."""

    title: str
    sentences: Sequence[str]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()


def overview(findings: Findings) -> list[str]:
    data, result = findings.data, next(iter(findings.comparison.values()))
    task = f"classification into {len(data.classes)} classes" if data.classes else "regression"
    return [
        f"Predicting {data.target!r} ({task}) from {_count(data.x.shape[1], 'feature')}, with "
        f"{len(data.y):,} rows. Each of {result.trials:,} trials (seed {result.seed}) trains on "
        f"{result.experiment.n:,} random rows and tests on others.",
        "Brackets hold 95% intervals. They are conditional on this table: they cover the chance in "
        "splitting its rows, not how it differs from the population that it came from.",
    ]


def cautions(findings: Findings) -> list[str]:
    """What a reader must know before trusting any number."""
    found = [f"{name}: {note}" for name, r in findings.comparison.items() for note in _failures(r)]
    found += [
        f"{name}, without one row: {each.found.failures}"
        for name, each in findings.influential.items()
        if each.found.failures
    ]
    if groups := findings.duplicates:
        examples = "; ".join(listing(findings.data.lines[g].tolist(), 4) for g in groups[:3])
        found.append(
            f"Duplicate rows: {_count(len(groups), 'row')} of the table "
            f"{'occurs' if len(groups) == 1 else 'occur'} more than once, making "
            f"{_count(sum(map(len, groups)) - len(groups), 'extra copy', 'extra copies')} "
            f"(such as lines {examples}). Copies can fall on both sides of a split, which leaks "
            "test rows into training and makes risk and gap look smaller. If they are not separate "
            "observations, audit again with --drop-duplicates."
        )
    return found


def sections(findings: Findings) -> list[Section]:
    parts = [_summary, _risks, _changes, _differences, _influential, _method]
    return [section for part in parts if (section := part(findings)) is not None]


def _summary(findings: Findings) -> Section:
    data, sentences = findings.data, []
    for name, result in findings.comparison.items():
        risk, train = result["risk"].value, result["train_risk"].value
        if math.isnan(risk):
            sentences.append(f"{name} failed in every trial.")
            continue
        if data.classes:
            fit = (
                f"is wrong on {_share(risk)} of new rows, and {_share(train)} of its training rows"
            )
            one, sample, seed = (_share(result[f"{cause}churn"].value) for cause in CAUSES)
            moves = f"Replacing one training row flips {one} of its decisions"
        else:
            fit = (
                f"misses {data.target!r} by {_number(risk**0.5)} on new rows (root mean square), "
                f"and by {_number(train**0.5)} on its training rows"
            )
            one, sample, seed = (_number(result[f"{c}prediction_change"].value) for c in CAUSES)
            moves = f"Replacing one training row moves a prediction by {one} on average"
        luck = f", and the seed alone {seed}" if is_random(result) else "; the seed plays no part"
        sentences.append(f"{name} {fit}. {moves}, a fresh sample {sample}{luck}.")
    if data.classes:
        counts = np.bincount(data.y.astype(int))
        sentences.append(
            f"For scale: always answering {data.classes[counts.argmax()]!r} is wrong on "
            f"{_share(1 - counts.max() / counts.sum())} of the rows."
        )
    else:
        sentences.append(f"For scale: always answering the mean misses by {_number(data.y.std())}.")
    return Section("In short", sentences)


def _risks(findings: Findings) -> Section:
    loss = "the share of wrong decisions" if findings.data.classes else "the mean squared error"
    text = (
        f"Risk is {loss} on rows that were not trained on. The gap is how far that exceeds the "
        "same on the training rows: a positive gap is overfitting."
    )
    rows = [
        [name, *(_cell(result[quantity]) for quantity in ("risk", "train_risk", "gap"))]
        for name, result in findings.comparison.items()
    ]
    return Section("Risk and gap", [text], ["learner", "risk", "training risk", "gap"], rows)


def _changes(findings: Findings) -> Section:
    data, measured = findings.data, {"prediction_change": "change"}
    unit = f"the predicted {data.target!r}"
    if data.classes:
        measured["churn"] = "churn"
        unit = "the predicted probability" + " that moves most" * (len(data.classes) > 2)
    sentences = [
        f"Each trial trains again with one thing changed: one of its rows, all of them, or only "
        f"the seed. The change is the mean distance by which {unit} then moves at new rows."
        + " Churn is the share of decisions that flip."
        * bool(data.classes)
    ]
    rows = [
        [
            name,
            label,
            *(
                _cell(result[cause + quantity])
                if cause != "seed_" or _seed_matters(result)
                else "0"
                for cause in CAUSES
            ),
        ]
        for quantity, label in measured.items()
        for name, result in findings.comparison.items()
    ]
    return Section("What moves the predictions", sentences, ["learner", "", *CAUSES.values()], rows)


def _differences(findings: Findings) -> Section | None:
    rows = [
        [_COMPARED[quantity], f"{a} − {b}", _cell(estimate), verdict(a, b, estimate)]
        for (a, b, quantity), estimate in findings.comparison.differences.items()
    ]
    text = (
        "All learners saw the same rows in each trial, so the luck of the split cancels. These "
        "intervals all hold together, at 95%. A lower value is better, or steadier. Undecided "
        "means that the interval holds 0; more trials narrow it."
    )
    header = ["quantity", "difference", "value", "verdict"]
    return Section("Paired differences", [text], header, rows) if rows else None


def _influential(findings: Findings) -> Section | None:
    data, rows = findings.data, []
    sentences = [
        "Each learner was trained on the table, and again without one row. The change is how far "
        "its predictions at the other rows then move on average. The more their error falls, the "
        "more the row is at odds with them: check it for a wrong entry. Lines are counted "
        "as in the file."
    ]
    for name, each in findings.influential.items():
        tried, trained, found = len(each.found.rows), len(each.trained_on), each.found
        scope = "every row was tried"
        if tried < len(data.y):
            scope = f"the {tried:,} rows that move a linear fit most were tried"
        if trained < len(data.y):
            scope = f"{tried:,} rows were tried, training on {trained:,}: those that move a "
            scope += "linear fit most, and random others"
        seeds = f", each with {found.trials} seeds" if found.trials > 1 else ""
        sentences.append(f"For {name}, {scope}{seeds}.")
        for row, change, risk in each.top():
            label = data.classes[int(data.y[row])] if data.classes else f"{data.y[row]:.10g}"
            rows.append([name, str(data.lines[row]), label, _cell(change), _cell(risk)])
    header = ["learner", "line", data.target, "change", "rise in squared error"]
    return Section("Most influential rows", sentences, header, rows) if rows else None


def _method(findings: Findings) -> Section:
    data, chosen = findings.data, findings.candidates
    sentences = [f"{each.name}: {each.description}." for each in chosen]
    sentences.append(
        "Intervals are approximate: they cannot allow for a split too rare to be seen."
    )
    gaps = bool(np.isnan(data.x).any())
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
    return Section("How this was done", [*sentences, *data.notes])


def _failures(result: Result) -> list[str]:
    return [*result._doubts, *filter(None, [result._failures])]


def _seed_matters(result: Result) -> bool:
    return is_random(result) or math.isnan(result["seed_prediction_change"].value)


def _cell(estimate: Estimate) -> str:
    failed = f" ({estimate.failed:,} failed)" if 0 < estimate.failed < estimate.trials else ""
    return cell(estimate) + failed


def _share(share: float) -> str:
    return f"{_number(100 * share)}%"


def _number(value: float) -> str:
    """Three digits, without an exponent at everyday sizes."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def _count(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"
