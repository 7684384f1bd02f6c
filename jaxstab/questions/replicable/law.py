"""The law of a learner's outputs: the commonest ones, and how many hold nearly all the mass."""

import dataclasses
import hashlib
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int, UInt32
from scipy import special

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.experiment import Experiment
from jaxstab.core.model import require_comparable
from jaxstab.core.trial import Trial
from jaxstab.engine.errors import on_ctrl_c
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan
from jaxstab.engine.task import Task
from jaxstab.measures.answers import require_numbers
from jaxstab.notes import FailedTrialsWarning, Note, background
from jaxstab.perturbations import ReplaceOne
from jaxstab.questions.replicable.fit import as_bytes
from jaxstab.questions.replicable.tasks import output_of, published_key
from jaxstab.results import display
from jaxstab.results.estimates import row_of
from jaxstab.results.report import Report
from jaxstab.stats import intervals
from jaxstab.stats.estimate import Estimate

_FAILED = -1


@dataclasses.dataclass(frozen=True, repr=False)
class OutputLaw(Report):
    """How a learner's outputs are spread. A failed trial gives none.

    Attributes:
        outputs: The commonest in the first half of the trials. Each is the model's array, or a
            tuple of its arrays in the order of its pytree.
        masses: The chance of each, from the second half.
        collision: The chance that two runs give one output: the global stability, or with a
            `shared_seed` the replicability under that seed.
        list_size: The fewest outputs that held 1 − δ of the first half, or as many more as the
            second half shows to be needed. None if all of the first half's hold too little.
        list_mass: The chance of those outputs, from the second half.
        distinct: How many different outputs were seen.
        delta: δ, the mass that the list may lack.
        level: The confidence level of each interval.
        shared_seed: The seed whose randomness every fit had, or None if each had its own.
    """

    outputs: list[Any]
    masses: list[Estimate]
    collision: Estimate
    list_size: int | None
    list_mass: Estimate
    distinct: int
    delta: float
    level: float
    shared_seed: int | None
    _saved = (
        *("outputs", "masses", "collision", "list_size", "list_mass", "distinct", "delta"),
        *("level", "shared_seed"),
    )

    def to_rows(self) -> list[dict[str, Any]]:
        """A result row for `collision`, `list_mass` and each `mass[i]`, after `list_size`.

        Returns:
            A list of dictionaries.
        """
        return [{"list_size": self.list_size} | row_of(*each) for each in self._estimates().items()]

    def _estimates(self) -> dict[str, Estimate]:
        masses = {f"mass[{rank}]": each for rank, each in enumerate(self.masses)}
        return {"collision": self.collision, "list_mass": self.list_mass} | masses

    def _blocks(self) -> list[display.Block]:
        shared = "nothing" if self.shared_seed is None else f"the seed {self.shared_seed}"
        texts = [f"chance that two runs which share {shared} give one output"]
        texts += ["chance of an output on the list", *map(_in_short, self.outputs)]
        size = f"A list of {self.list_size:,}" if self.list_size else "No list that was seen"
        heading = (
            f"{self.distinct:,} different outputs in {self.collision.trials:,} trials. {size} "
            f"holds about {1 - self.delta:g} of the mass."
        )
        notes = [
            background(
                "The list and the order are from half of the trials, and the masses from the rest."
            )
        ]
        estimates = self._estimates()
        meanings = dict(zip(estimates, texts, strict=True))
        table = display.TextTable.of_estimates
        return [table([heading], estimates, meanings, self.level, notes, "outcome")]


class FitArrays(Task):
    """One fit's arrays, and whether it is sound.

    Samples of two trials overlap if they are dealt from a table. A trial then also gives the same
    of a second fit, on rows that the first lacks.
    """

    shared: UInt32[np.ndarray, "2"] | None

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> Any:
        trial = Trial(self.experiment, random.trial_key(seed, index), ReplaceOne())
        key = trial.algorithm_key if self.shared is None else published_key(self.shared)  # type: ignore[arg-type]
        fitted = trial.train(trial.sample, key)
        # A second trace shows what a model hides. Nothing reads it, so it is never computed.
        require_comparable(fitted.model, trial.train(trial.sample, key).model)
        fits = [fitted]
        if self.experiment.distribution.capacity is not None:
            own = trial.key(random.Role.RESEED) if self.shared is None else key
            fits.append(trial.train(trial.replica_sample, own))
        return [output_of(each, self.experiment.learner) for each in fits]


def output_law(
    experiment: Experiment,
    trials: int = 10_000,
    seed: int = 0,
    *,
    delta: float = 0.05,
    top: int = 10,
    shared_seed: int | None = None,
    level: float = 0.95,
    shortcuts: bool = True,
    **options: Any,
) -> OutputLaw:
    """The commonest outputs with their masses, the collision chance, and the list size.

    From T outputs with counts c, Σc(c − 1)/T(T − 1) is unbiased for the collision chance. The list
    size is the fewest outputs that hold mass 1 − δ. Outputs that look common were partly lucky, so
    they are chosen on half of the trials and measured on the rest. On a table that is drawn
    without replacement, the collision chance is that of two disjoint samples in each trial.

    Args:
        experiment: What to run. Models are compared bit for bit, or their summaries.
        trials: How many fits to make.
        seed: From 0 to 2⁶⁴ − 1. It fixes every draw.
        delta: The mass that the list may lack.
        top: The most outputs to give.
        shared_seed: Give every fit the randomness of `fit(…, seed=shared_seed)`, to see what the
            labs that use a published seed will get. By default each has its own.
        level: The confidence level of each interval.
        shortcuts: Whether a sample may be drawn as a sufficient statistic with the same law.
        **options: `batch_size`, `devices` and `progress`, as for `run`.

    Returns:
        The `outputs` and their `masses`, `collision`, `list_size` and `list_mass`.

    Examples:
        >>> fair = js.distributions.RandomBits(2)
        >>> js.output_law(js.Experiment(js.learners.CoinTest(0.1), fair, 100), 1000).list_size
        4

    References:
        Bun, Livni and Moran, "An Equivalence Between Private Classification and Online Prediction",
        FOCS 2020. https://arxiv.org/abs/2003.00563
    """
    plan = Plan.of(experiment, (), shortcuts)
    require_numbers(experiment, "output_law")
    experiment.require_rows(2 * experiment.n, "Comparing the outputs of two samples")
    trials = checks.whole_number("trials", trials, least=4, most=10**8)
    delta = checks.real_number("delta", delta, least=0, below=1)
    level = checks.real_number("level", level, above=0, below=1)
    top, half = checks.whole_number("top", top), trials // 2
    if shared_seed is not None:
        shared_seed = checks.whole_number("shared_seed", shared_seed, least=0, most=2**64 - 1)
    words = None if shared_seed is None else random.seed_words(shared_seed)
    task, executor = FitArrays(plan.recipe.experiment, words), Executor(**options)
    agreed: list[np.ndarray] = []

    def first_outputs() -> Iterator[Any]:
        for output, *second in executor.stream(task, seed, 0, trials):
            executor.failures.require_all_tried()
            agreed.extend(_agree(output, each) for each in second)
            yield output

    with on_ctrl_c(lambda: (None, "")), executor:
        names, examples = _named(first_outputs(), top)
    if failed := int((names == _FAILED).sum()):
        message = f"{failed:,} of {trials:,} trials failed, and gave no output. js.run says why."
        executor.note([Note(message, FailedTrialsWarning)])
    executor.note(experiment.distribution.notes)
    first, second = names[:half], names[half:]
    counts = np.bincount(first[first != _FAILED])
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]

    def fewest(seen: Int[np.ndarray, " trials"]) -> int:
        hits = np.bincount(seen[seen != _FAILED], minlength=len(counts))[order]
        return int(np.searchsorted(np.cumsum(hits), (1 - delta) * len(seen) - 1e-6)) + 1

    def mass(listed: Iterable[int]) -> Estimate:
        hits = np.isin(second, list(listed))
        return intervals.probability(np.where(second == _FAILED, np.nan, hits), level)

    held = mass(order[: (size := fewest(first))])
    if held.high + (held.high - held.low) < 1 - delta:  # the first half's luck made it too short
        held = mass(order[: (size := fewest(second))])
    commonest = [name for name in order[:top] if name in examples]
    return OutputLaw(
        [examples[name] for name in commonest],
        [mass([name]) for name in commonest],
        intervals.probability(np.concatenate(agreed), level)
        if agreed
        else _collision(names, level),
        size if size <= len(order) else None,
        held,
        int(names.max()) + 1,
        delta,
        level,
        shared_seed,
    ).with_notes(executor.notes)


def _named(chunks: Iterable[Any], top: int) -> tuple[Int[np.ndarray, " trials"], dict[int, Any]]:
    """A number for each trial's output. Those that repeat are kept, and the first few."""
    numbers: dict[bytes, int] = {}
    names, examples = [], {}
    for arrays, sound in chunks:
        for trial, row in enumerate(_bytes_by_trial(arrays, len(sound))):
            if not sound[trial]:
                names.append(_FAILED)
                continue
            known, text = len(numbers), row.tobytes()
            text = text if len(text) <= 32 else hashlib.blake2b(text, digest_size=32).digest()
            names.append(name := numbers.setdefault(text, known))
            if name not in examples and (name < known or name < top):
                own = [_savable(each[trial]) for each in arrays]
                examples[name] = own[0] if len(own) == 1 else tuple(own)
    return np.array(names), examples


def _agree(one: Any, other: Any) -> Float[np.ndarray, " trials"]:
    """1 where two fits have one output, and NaN where either failed."""
    ours, theirs = (_bytes_by_trial(arrays, len(sound)) for arrays, sound in (one, other))
    return np.where(one[1] & other[1], (ours == theirs).all(1), np.nan)


def _bytes_by_trial(arrays: list[np.ndarray], trials: int) -> np.ndarray:
    parts = [as_bytes(each.reshape(trials, -1)) for each in arrays]
    return np.hstack([np.zeros((trials, 1), np.uint8), *parts])


def _savable(array: np.ndarray) -> np.ndarray:
    return np.array(array, np.float32 if array.dtype.kind == "V" else None)


def _collision(names: Int[np.ndarray, " trials"], level: float) -> Estimate:
    """A mean over all pairs obeys Chernoff's bound for T/2 independent ones (Hoeffding 1963)."""
    from scipy import optimize  # slow to import

    total, counts = len(names), np.bincount(names[names != _FAILED]).astype(float)
    value = float(counts @ (counts - 1)) / (total * (total - 1))
    triples = float(counts @ ((counts - 1) * (counts - 2))) / (total * (total - 1) * (total - 2))
    variance = 4 * (total - 2) * max(triples - value**2, 0) + 2 * value * (1 - value)

    def excess(chance: float) -> float:
        divergence = special.rel_entr(value, chance) + special.rel_entr(1 - value, 1 - chance)
        return total // 2 * divergence - math.log(2 / (1 - level))

    low, high = (
        float(optimize.brentq(excess, value, end)) if excess(end) > 0 else float(round(end))
        for end in (1e-300, 1 - 1e-15)
    )
    stderr, failed = math.sqrt(variance / (total * (total - 1))), int((names == _FAILED).sum())
    method = "all pairs of trials, by Chernoff's bound"
    return Estimate(value, low, high, stderr, total, failed, "estimate", method, 0, (low, high))


def _in_short(output: Any) -> str:
    parts = output if isinstance(output, tuple) else (output,)
    texts = [np.array2string(each, precision=4, threshold=8, separator=", ") for each in parts[:4]]
    return " ".join(f"output {', '.join(texts)}{', …' * (len(parts) > 4)}".split())
