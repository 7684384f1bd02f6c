"""The cells of a sweep: each checked, named, and grouped with those that compile alike."""

import contextlib
import copy
import dataclasses
import functools
import math
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.experiment import Experiment
from jaxstab.core.loss import PaddedLabels
from jaxstab.core.measure import Measure, as_measures
from jaxstab.core.memo import deep_copied
from jaxstab.distributions.table.table import table_of
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan, Recipe
from jaxstab.engine.program import Program
from jaxstab.identity.computation import cache_key, jax_settings
from jaxstab.identity.digests import Arrays, digest
from jaxstab.identity.settings import SEMANTICS, Settings
from jaxstab.learners.host.numpy_functions import HostFunctions
from jaxstab.measures.excess import ExcessRisk, is_closed_form
from jaxstab.measures.score import Score
from jaxstab.measures.stability import AverageStability, Churn
from jaxstab.perturbations import FlipLabel
from jaxstab.sweeps.grid.axes import Grid, Label, Point, place
from jaxstab.sweeps.grid.vary import Assignments, fields_of, varied

_MOST_MISTAKES = 20  # a table that cannot be read would be read again for each


class CellSetup(NamedTuple):
    """What an axis can vary."""

    experiment: Experiment
    measures: tuple[Measure, ...]
    seed: int

    def at(self, point: Mapping[str, Any]) -> "CellSetup":
        """This setup, with the values of a point in place."""
        checks.instance(
            "experiment", self.experiment, Experiment, "Experiment(learner, distribution, n)"
        )
        changes = Assignments.of(point)
        for key in changes.within:
            checks.one_of("axis", key, [*fields_of(self.experiment), "measures", "seed"])
        seed = varied(self.seed, changes.within.pop("seed", Assignments()), "seed.")
        measures = varied(
            self.measures, Assignments(changes.within.pop("measures", Assignments()).value), ""
        )
        experiment = varied(self.experiment, changes, "")
        return CellSetup(experiment, as_measures(measures), seed).with_measures(point)

    def with_measures(self, point: Mapping[str, Any]) -> "CellSetup":
        """Set each `measures.field` of a point in every measure that has that field."""
        changes = Assignments.of(point).within.get("measures", Assignments()).within
        if not changes:
            return self
        fields = [fields_of(measure) for measure in self.measures]
        for key in changes:
            checks.one_of("field of the measures", key, dict.fromkeys(k for f in fields for k in f))
            if not changes[key].value:  # a part of `on` is not for a measure that has none
                fields = [{k: v for k, v in f.items() if k != key or v is not None} for f in fields]
                if not any(key in own for own in fields):
                    raise ValueError(
                        f"Cannot vary measures.{key}.{next(iter(changes[key].within))}: no measure "
                        f"was given {key}. Give it one."
                    )
        measures = (
            varied(
                measure, Assignments((), {k: changes[k] for k in changes if k in own}), "measures."
            )
            for measure, own in zip(self.measures, fields, strict=True)
        )
        return self._replace(measures=tuple(measures))


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
    """One point of a sweep.

    Attributes:
        settings: All that its values depend on, as JSON.
        plan: As the user asked for it.
        computed: The same with its measures in `order`, so that the user's order changes nothing.
        trials: How many it has.
        traced: The name of its program, if its code had to be traced to name the cell.
        replaces: The same cell in float32, if its trials there were largely rounding.
    """

    labels: dict[str, Label]
    settings: dict[str, Any]
    plan: Plan
    computed: Plan
    order: list[int]
    seed: int
    trials: float
    traced: str | None
    replaces: "Cell | None" = None

    @functools.cached_property
    def id(self) -> str:
        """The hash of `settings`."""
        return digest(self.settings)

    @functools.cached_property
    def task(self) -> Recipe:
        """What is compiled."""
        return self.computed.task(self.trials)

    @functools.cached_property
    def program(self) -> str:  # a finished cell never needs this
        """Is equal for the cells that one compilation serves."""
        return self.traced or cache_key(self.task).digest

    @property
    def unseen(self) -> str | None:
        """What its host code reads that no name can cover, unless `version` vouches for that."""
        return self.settings.get("unseen", {}).get("name")


def make_cells(
    grid: Grid,
    setup_at: Callable[[dict[str, Any]], CellSetup],
    shortcuts: bool,
    version: str | None,
    *,
    trials: float = math.inf,
    builder: Literal["none", "file", "function"] = "none",
) -> list[Cell]:
    """Every cell, or a `ValueError` that names the first invalid one and counts the rest.

    `builder` says what stands behind `setup_at`. The user's own code may change, for one cell, an
    object that others share.
    """
    cells, mistakes = [], []
    namer, points = _Namer(version, trials, at_rest=builder != "function"), list(grid)

    def build(point: Point, copied: bool = False) -> Cell:
        setup = setup_at(point.values)
        experiment, measures, seed = deep_copied(setup) if copied else setup
        plan = Plan.of(experiment, measures, shortcuts)
        if not plan.quantities:
            raise ValueError("There is nothing to measure. Give a measure, such as the gap.")
        return namer.cell(point.labels, plan, random.checked_seed(seed))

    for point in points:
        try:
            cells.append(build(point))
        except (TypeError, ValueError) as error:
            mistakes.append(
                f"In the cell {place(point.labels)}: {error}" if point.labels else error
            )
            if len(mistakes) == _MOST_MISTAKES:
                break
    if mistakes:
        count = f"{'At least ' * (len(mistakes) == _MOST_MISTAKES)}{len(mistakes)} cells are"
        raise ValueError(
            f"{mistakes[0]}" + f" {count} invalid, and none was run." * (len(mistakes) > 1)
        )
    if builder == "none" or len(cells) == 1 or namer.first_changed(cells) is None:
        return cells
    with contextlib.suppress(TypeError):  # what cannot be copied stays shared, and is refused
        cells = [build(point, copied=True) for point in points]
    if changed := namer.first_changed(cells):
        raise ValueError(
            f"The cell {place(changed.labels)} changed while later ones were built: its code reads "
            "a global, a closure, a file or a random number that does not stay the same. Give each "
            "cell its own value, as a field of a Learner or an argument of functools.partial."
        )
    return cells


def in_float64(cells: list[Cell], reasons: Mapping[str, str]) -> list[Cell]:
    """The cells, with those whose id has a reason made anew in float64."""
    namer = _Namer(cells[0].settings["version"], cells[0].trials, at_rest=True)

    def widened(cell: Cell) -> Cell:
        wide = namer.cell(cell.labels, cell.plan.in_float64(reasons[cell.id]), cell.seed)
        return dataclasses.replace(wide, replaces=cell)

    return [widened(each) if each.id in reasons else each for each in cells]


def ids_with_only(cells: Sequence[Cell], columns: Collection[str]) -> Iterator[str | None]:
    """The id that each cell would have with only the measures that yield these columns.

    It is None unless those are some of its measures, and not all.
    """
    namer = _Namer(cells[0].settings["version"], cells[0].trials, at_rest=True)
    for cell in cells:
        plan = cell.plan
        kept = [
            measure
            for measure, names in zip(plan.recipe.measures, plan.names, strict=True)
            if all(plan.described[name].columns(name)[0] in columns for name in names)
        ]
        if 0 < len(kept) < len(plan.names) and {*columns} <= {*plan.columns}:
            fewer = Plan.of(plan.experiment, kept, bool(plan.shortcuts))
            yield namer.cell(cell.labels, fewer, cell.seed).id
        else:
            yield None


def _canonical_order(plan: Plan, built_in: bool) -> list[int]:
    """The positions of the measures, by the names of their quantities."""
    measures = plan.recipe.measures
    if len(measures) == 1:
        return [0]
    names = [*map(sorted, plan.names)]
    order = sorted(range(len(measures)), key=names.__getitem__)
    perturbing = [i for i, measure in enumerate(measures) if measure.perturbations]
    firsts = {digest(Settings()(measures[i].perturbations[0])) for i in perturbing}
    if len(firsts) > 1 and not built_in:  # a user's measure may take the first for its default
        order.sort(key=lambda i: i != perturbing[0])
    return order


class _Namer:
    """Names cells by the rule of `identity.computation`."""

    def __init__(self, version: str | None, trials: float, at_rest: bool) -> None:
        self._trials, self._at_rest, self._once = trials, at_rest, uuid.uuid4().hex
        self._arrays, self._executor = Arrays(at_rest), Executor()
        now = jax_settings()
        self._shared = {"semantics": SEMANTICS, "x64": now["enable_x64"]}
        self._shared |= {"matmul_precision": now["default_matmul_precision"], "version": version}

    def cell(self, labels: dict[str, Label], plan: Plan, seed: int) -> Cell:
        describe, measures = Settings(self._arrays), plan.recipe.measures
        listed = describe(measures)
        order, computed = _canonical_order(plan, describe.named_fully), plan
        if order != sorted(order):
            computed = Plan.of(plan.experiment, [measures[i] for i in order], bool(plan.shortcuts))
        settings = {"experiment": describe(plan.experiment), "measures": [listed[i] for i in order]}
        settings |= {"seed": seed, "shortcuts": plan.shortcuts} | self._shared
        experiment, declared = plan.experiment, plan.experiment.learner.declaration
        changes = [change for measure in measures for change in measure.perturbations]
        removes = any(each._resizes(experiment.domain) for each in changes)
        further = declared.further_revision(experiment.domain, experiment.loss, removes)
        # The rows behind such counts are arranged otherwise than in 0.2.0.
        further += plan.recipe.changes_rows and "binomial counts" in plan.shortcuts
        if isinstance(experiment.domain, PaddedLabels):  # whose padding 0.2.0 flipped too
            further += any(isinstance(each, FlipLabel) for each in changes)
        if experiment.domain.stratified:  # these once counted each class by its share of the sample
            further += any(isinstance(each, AverageStability | Churn) for each in measures)
        if table_of(experiment.distribution) is not None:  # whose columns may repeat one another
            further += any(isinstance(each, ExcessRisk) for each in measures) and (
                is_closed_form(experiment) and getattr(declared.hypotheses, "features", False)
            )
        if (domain := experiment.domain).grouped:  # whose sizes 0.2.0's test_size ignored
            further += domain.weight_spread > 10 or domain.weights is not None
        if domain.multiclass or (domain.binary and isinstance(experiment.learner, HostFunctions)):
            scores = [each for each in measures if isinstance(each, Score)]
            further += any(each._metric.graded for each in scores)  # 0.2.0 ranked in float32
        if revision := declared.revision + further:
            settings["revision"] = revision
        name = None
        if not describe.named_fully:
            program_of = self._executor.program if self._at_rest else Program.of
            try:
                traced, task = program_of(computed.recipe), computed.task(self._trials)
                name = (traced if task is computed.recipe else program_of(task)).name
            except Exception:  # it is reported as this cell's, when the cell is computed
                name = settings["trace"] = f"failed at {place(labels)}"
            else:
                settings["trace"] = digest([traced.trace_digest, computed.columns])
                if (outside := traced.reading.outside) and self._shared["version"] is None:
                    settings["unseen"] = {"name": outside, "run": self._once}
        return Cell(labels, settings, plan, computed, order, seed, self._trials, name)

    def first_changed(self, cells: list[Cell]) -> Cell | None:
        """A cell that would get another name, now that all are built."""
        again = copy.copy(self)
        again._at_rest, again._arrays, again._executor = True, Arrays(), Executor()
        return next((c for c in cells if again.cell(c.labels, c.plan, c.seed).id != c.id), None)
