"""Runs an audit, and holds what it found."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from jaxtyping import Int

from jaxstab import checks
from jaxstab.audit.candidates import AuditedLearner, candidates
from jaxstab.audit.influential import Influential, RowSearch
from jaxstab.audit.inputs import Inputs
from jaxstab.audit.preprocessing import Preprocessed
from jaxstab.audit.refitted import MOST_ROWS, REFITS, BootstrapRefits, refitted
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss
from jaxstab.core.measure import Measure
from jaxstab.core.random import MOST_TRIALS, checked_seed
from jaxstab.distributions import Table
from jaxstab.engine import together
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan
from jaxstab.engine.ranges import with_ranges
from jaxstab.engine.run import execute
from jaxstab.losses import Squared, ZeroOne
from jaxstab.measures import Churn, Gap, SampleChange, Score, SeedChange, Stability
from jaxstab.measures.metrics import Metric, metric_of
from jaxstab.measures.probing import fewest_unbiased
from jaxstab.perturbations import ReplaceOne
from jaxstab.questions.compare import Comparison, comparable, side_by_side
from jaxstab.questions.influence import changed_last
from jaxstab.results.result import Result
from jaxstab.tables import TableData

FEWEST_ROWS = 10
_MOST_TRAINING_ROWS = 2000  # unless asked for more
_TEST_ROWS, _PROBES = 2000, 256
_RARE = 0.4  # of an even share: 20% of the rows, with two classes
_SURELY_DRAWN = 7  # expected rows of a class, which then is absent from one sample in a thousand
_LEVEL = 0.95
COMPARED = {
    "risk": "risk",
    "gap": "gap",
    "prediction_change": "change from one row",
    "sample_prediction_change": "change from a fresh sample",
}


@dataclasses.dataclass(frozen=True)
class AuditFindings:
    """All that an audit measured.

    Attributes:
        duplicates: The groups of rows that are equal in every column used.
        metrics: Those that the report leads with.
        stratified: Whether each sample was given its share of each class.
        influential: For each learner that could be fitted, its most influential rows.
        refitted: The best learner's bootstrap refits. If there are none, `not_refitted` says why.
    """

    data: TableData
    duplicates: list[Int[np.ndarray, " copies"]]
    candidates: list[AuditedLearner]
    comparison: Comparison
    influential: dict[str, Influential]
    metrics: list[Metric]
    stratified: bool
    refitted: BootstrapRefits | None = None
    not_refitted: str | None = None


def audit(
    data: TableData,
    learners: Sequence[str] = (),
    *,
    metrics: Sequence[str] = (),
    n: int | None = None,
    trials: int = 200,
    seed: int = 0,
    announce: Callable[[str], None] = lambda step: None,
) -> AuditFindings:
    """Run each learner on the same splits of a table, and find its most influential rows.

    Args:
        data: The table. Its missing features may be NaN.
        learners: Names of built-in learners, or `module:object`. By default all the built-ins.
        metrics: Names of metrics to report. AUC is added if a class is rare and none is named, or
            if a learner's decisions do not beat the commonest class.
        n: Training rows in each trial, or groups if the table has them.
        trials: How many splits to draw.
        seed: As for `run`.
        announce: Is told of each step as it begins.
    """
    n, seed = _training_size(data, n), checked_seed(seed)
    trials = checks.whole_number("trials", trials, least=2, most=MOST_TRIALS)
    chosen = candidates(learners, data, n * len(data.y) // unit_count(data))
    declared = [Inputs(data, each).learner.declaration for each in chosen]
    ranks = all(each.gives_scores or not each.decides for each in declared)
    names = dict.fromkeys(metric_of(each).name for each in metrics or _usual_metrics(data) * ranks)
    stratified = _needs_strata(data, n)
    plans, search = _plans(data, chosen, n, stratified, names), RowSearch(data, seed)

    def run(name: str, plan: Plan) -> Result:
        announce(f"{name}: {trials:,} trials")
        return execute(executor, plan, trials, seed, _LEVEL, forgiving=True)[0]

    def influential(each: AuditedLearner) -> Influential:
        random = each.random if each.built_in else is_random(results[each.name])
        return search.run(each, _on_whole_table(each), random)

    # It is quiet, since the report holds the notes.
    executor = Executor(quiet=True, once=True, imports=["matplotlib.figure"])
    with executor, contextlib.ExitStack() as stack:
        if len(plans) > 1:
            announce(f"Compiling {len(plans)} learners")
        # The last built-in takes longest, so the others can run while it compiles.
        executor.compile_together([each.task() for each in reversed(plans.values())], trials)
        rows: dict[str, Callable[[], Influential]] = {
            each.name: functools.partial(influential, each) for each in reversed(chosen)
        }
        if all(each.built_in for each in chosen):
            answers = stack.enter_context(together.begun(rows.values()))
            rows = dict(zip(rows, answers, strict=True))
        results = side_by_side(plans, run, trials, executor)
        no_better = any(each["risk"].value >= _constant_risk(data) for each in results.values())
        if data.classes and no_better and ranks and "auc" not in names:  # it may still rank well
            names = dict.fromkeys(["auc", *names])
            plans = _plans(data, chosen, n, stratified, names)
            results = side_by_side(plans, run, trials, executor)
        shared = [name for name in COMPARED if all(name in each for each in results.values())]
        comparison = Comparison(results, comparable(plans, [*names, *shared]))
        leading = [*map(metric_of, names)]
        found = AuditFindings(data, _leaks(data), chosen, comparison, {}, leading, stratified)
        if not (fitted := [each for each in chosen if results[each.name]["risk"].failed < trials]):
            return found
        found = _with_refits(found, _best(found, fitted), seed, announce)
        for each in fitted:
            announce(f"{each.name}: its most influential rows")
            found.influential[each.name] = rows[each.name]()
        return found


def _plans(
    data: TableData, chosen: list[AuditedLearner], n: int, stratified: bool, metrics: Iterable[str]
) -> dict[str, Plan]:
    loss: Loss = ZeroOne() if data.classes else Squared()
    plans = {}
    for each in chosen:
        inputs, shift = Inputs(data, each), data.y.mean() * (each.built_in and not data.classes)
        table = inputs.table(shift=shift, groups=data.groups, stratify=stratified)
        learner = inputs.learner
        try:
            experiment = Experiment(learner, table, n, loss)
            plans[each.name] = with_ranges(
                Plan.of(experiment, _measures(experiment, data, metrics))
            )
        except ValueError as error:
            raise ValueError(f"For the learner {each.name}: {error}") from error
    return plans


def _measures(experiment: Experiment, data: TableData, metrics: Iterable[str]) -> list[Measure]:
    """Without the effect of one group, where that would be the noise of the learner's seed."""
    n, least = experiment.n, fewest_unbiased(experiment.domain)
    tested, probes = (max(_in_units(data, rows), least) for rows in (_TEST_ROWS, _PROBES))
    tested = tested if data.time is None else min(tested, n, len(data.y) - n)
    measures: list[Measure] = [
        Gap(tested),
        Stability(probes),
        SampleChange(probes),
        SeedChange(probes),
    ]
    if data.classes:
        measures.insert(2, Churn(probes))
    measures += [Score(name, test_size=tested) for name in metrics]
    if not experiment.domain.padded:
        return measures
    try:
        changed_last(experiment, ReplaceOne())
    except ValueError:
        return [each for each in measures if not each.perturbations]
    return measures


def _with_refits(
    found: AuditFindings, best: AuditedLearner, seed: int, announce: Callable[[str], None]
) -> AuditFindings:
    announce(f"{best.name}: {REFITS} bootstrap refits")
    try:
        refits = refitted(best, found.data, found.stratified, seed)
    except ValueError as error:  # the rest of the report still holds
        why = f"{best.name} could not be refitted on bootstrap samples: {error}"
        return dataclasses.replace(found, not_refitted=why)
    return dataclasses.replace(found, refitted=refits)


def _best(found: AuditFindings, fitted: list[AuditedLearner]) -> AuditedLearner:
    """By the leading metric, or else the risk. A slow learner comes last."""
    ranking = [each for each in found.metrics if each.name != "calibration_slope"]
    name, sign = (ranking[0].name, -1 if ranking[0].higher else 1) if ranking else ("risk", 1)

    def rank(each: AuditedLearner) -> tuple[bool, float]:
        value = sign * found.comparison[each.name][name].value
        return is_slow(found, each.name), math.inf if math.isnan(value) else value

    return min(fitted, key=rank)


def is_slow(findings: AuditFindings, name: str) -> bool:
    """Whether its bootstrap refits would take too long."""
    return name == "knn" and len(findings.data.y) > MOST_ROWS


def is_random(result: Result) -> bool:
    """Whether the seed moves the predictions by more than rounding does."""
    seed, sample = (result[f"{cause}_prediction_change"].value for cause in ("seed", "sample"))
    return seed > 1e-4 * sample


def has_learnt(findings: AuditFindings, name: str) -> bool:
    """Whether it beats a constant. A ranking may do so even if no decision does."""
    result = findings.comparison[name]
    if any(each.name == "auc" for each in findings.metrics):
        return not result["auc"].low <= 0.5
    return not result["risk"].value >= _constant_risk(findings.data)


def _constant_risk(data: TableData) -> float:
    """That of always answering the commonest class, or the mean."""
    return 1 - np.bincount(data.y.astype(int)).max() / len(data.y) if data.classes else data.y.var()


def unit_count(data: TableData) -> int:
    """The number of groups, or else of rows."""
    return len(data.y if data.groups is None else np.unique(data.groups))


def _in_units(data: TableData, rows: int) -> int:
    return math.ceil(rows * unit_count(data) / len(data.y))


def _training_size(data: TableData, asked: int | None) -> int:
    count, units = unit_count(data), "rows" if data.groups is None else "groups"
    if count < FEWEST_ROWS:
        raise ValueError(
            f"The table has {count} usable {units}, and an audit needs at least {FEWEST_ROWS}: two "
            f"training samples, and {units} to test on."
        )
    if data.time is not None:  # a second window must fit on one side of the first or the other
        usual = min(count // 4, _MOST_TRAINING_ROWS)
        return usual if asked is None else checks.whole_number("n", asked, least=2, most=count // 3)
    if asked is None:
        return min(2 * count // 5, max(2, _in_units(data, _MOST_TRAINING_ROWS)))
    n, most = checks.whole_number("n", asked, least=2), (count - 1) // 2
    if n > most:
        raise ValueError(
            f"n = {n:,} is too many: each trial takes two separate samples of n from the "
            f"{count:,} {units}, and at least one more. Use at most {most:,}."
        )
    return n


def _usual_metrics(data: TableData) -> list[str]:
    """Where a class is rare, never naming it is seldom wrong, so the error rate misleads."""
    if not data.classes:
        return []
    counts = np.unique(data.y, return_counts=True)[1]
    return ["auc"] if counts.min() < _RARE * counts.mean() else []


def _needs_strata(data: TableData, n: int) -> bool:
    """Whether a sample might lack a class, and the table has enough of each to prevent that."""
    if not data.classes or data.time is not None:
        return False
    units = Table(np.zeros(len(data.y)), data.y, groups=data.groups, stratify=True)._sampler
    assert units is not None
    assert units.strata is not None
    sizes = np.array(units.strata.sizes)
    if n * sizes.min() / sizes.sum() >= _SURELY_DRAWN or n < len(sizes):
        return False
    return bool((2 * units.strata.quotas(n) < sizes).all())


def _leaks(data: TableData) -> list[Int[np.ndarray, " copies"]]:
    """The sets of equal rows that a split can part."""
    found, groups = data.duplicates(), data.groups
    return found if groups is None else [each for each in found if np.ptp(groups[each])]


def _on_whole_table(candidate: AuditedLearner) -> Learner:
    """The learner to refit without each row. A quick way to that holds only on a fixed scale."""
    rescaled = candidate.built_in and candidate.learner.declaration.row_edits is None
    return Preprocessed(candidate.learner, (), True) if rescaled else candidate.learner
