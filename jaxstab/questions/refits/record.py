"""What is kept of the refits: whole matrices while they fit, and sums after that."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxstab.questions.refits.task import Refitted
from jaxstab.stats.summary import Summary, is_provisional

_BLOCK = 2**21  # cells that are summed at once
IN_CACHE = 2**16  # cells whose temporary arrays stay in the cache


@dataclasses.dataclass(frozen=True)
class Places:
    """Some rows: what the user calls them, and what is known of them."""

    index: Any  # a pandas Index
    y: Shaped[np.ndarray, "rows *label"] | None
    weights: Float[np.ndarray, " rows"] | None
    groups: np.ndarray | None

    def __len__(self) -> int:
        return len(self.index)


@dataclasses.dataclass(frozen=True)
class Setup:
    """What was refitted, without any code.

    Attributes:
        heading: The learner, the design and the loss in words.
        design: The name of the design's class.
        halved: Whether a refit takes half of the table.
        at: The points that were asked about, if not the table's rows.
        classes: How many classes the labels name.
        labels: The user's own label for each, if those are not 0, 1, 2, ….
        limits: The range of a score.
        loss: The loss in words, if a score is its negative; None if a score is a right decision.
        decides: Whether the learner gives decisions alone.
        whole: The fit on the whole table.
        name: Is equal for refits that can be put together.
    """

    heading: str
    design: str
    halved: bool
    seed: int
    level: float
    rows: Places
    at: Places | None
    features: tuple[str, ...]
    classes: int | None
    labels: tuple[str | int | float, ...] | None
    limits: tuple[float, float]
    loss: str | None
    decides: bool
    whole: Refitted
    name: str

    @property
    def points(self) -> Places:
        return self.rows if self.at is None else self.at

    @property
    def at_points(self) -> slice:
        """Where the points lie among a refit's places."""
        return slice(0 if self.at is None else len(self.rows), None)

    @property
    def per_draw(self) -> int:
        return 2 if self.design == "Halves" else 1

    def label(self, number: int) -> Any:
        """What the user calls a class."""
        return self.labels[number] if self.labels and number < len(self.labels) else number


@dataclasses.dataclass(frozen=True)
class Sides:
    """A number for each row, in the refits that hold the row and in those that lack it.

    Attributes:
        products: For the two halves of a split, the sum of the products of their numbers.
    """

    held: Summary
    lacking: Summary
    products: Summary | None

    @classmethod
    def of(
        cls, values: np.ndarray, counts: np.ndarray, usable: np.ndarray, paired: bool
    ) -> "Sides":
        holds = counts > 0
        held, lacking = holds & usable[:, None], ~holds & usable[:, None]
        products = None
        if paired:
            split = (held[::2] & lacking[1::2]) | (lacking[::2] & held[1::2])
            products = Summary.where(split, values[::2] * values[1::2])
        return cls(Summary.where(held, values), Summary.where(lacking, values), products)

    def __add__(self, other: "Sides") -> "Sides":
        products = self.products and other.products and self.products + other.products
        return Sides(self.held + other.held, self.lacking + other.lacking, products)


def own_scores(setup: Setup, block: Refitted) -> Sides:
    scores = block.scores[:, : len(setup.rows)]  # type: ignore[index]
    return Sides.of(scores, block.counts, ~block.failed, setup.per_draw == 2)


def utilities(setup: Setup, block: Refitted) -> Sides:
    return Sides.of(block.utility[:, None], block.counts, ~np.isnan(block.utility), False)


def movements(setup: Setup, block: Refitted, threshold: float | None) -> Float[np.ndarray, "2 p"]:
    """For each point, the sum of its distances from the whole table's fit, and of its flips."""
    said = block.predictions[:, setup.at_points]  # type: ignore[index]
    said, whole = said[~block.failed] if block.failed.any() else said, first_said(setup)
    first, sums = leading(setup, whole), np.zeros((2, whole.shape[1]))
    cut = None if threshold is None else said.dtype.type(threshold)  # so ⅕ is not above 0.2
    step = min(max(1, IN_CACHE // whole.size), 1024)  # and few enough for a sum in float32
    for start in range(0, len(said), step):
        own = leading(setup, some := said[start : start + step])
        sums[0] += np.abs(own - first).sum(0)
        if cut is not None:
            sums[1] += ((own > cut) != (first > cut)).sum(0, dtype=np.int16)
        elif some.ndim == 3:
            sums[1] += (some.argmax(2) != whole.argmax(2)).sum(0, dtype=np.int16)
    if cut is None and block.decisions is not None:
        flips = block.decisions != setup.whole.decisions
        sums[1] = flips[~block.failed, setup.at_points].sum(0)
    elif cut is None and said.ndim == 2:
        sums[1] = np.nan
    return sums


def first_said(setup: Setup) -> Float[np.ndarray, "1 points *output"]:
    return setup.whole.predictions[:, setup.at_points]  # type: ignore[index]


def leading(setup: Setup, said: np.ndarray) -> Float[np.ndarray, "trials points"]:
    """With many classes, the probability of the one that the whole table's fit names."""
    if said.ndim == 2:
        return said
    return np.take_along_axis(said, first_said(setup).argmax(2)[..., None], 2)[..., 0]


def has_one_prediction(setup: Setup) -> bool:
    said = setup.whole.predictions
    return said is not None and said.ndim == (3 if (setup.classes or 0) > 2 else 2)


def usual_threshold(setup: Setup) -> float | None:
    """None where decisions are made otherwise, or not at all."""
    return 0.5 if setup.classes == 2 and setup.whole.decisions is None else None


@dataclasses.dataclass(frozen=True)
class Record:
    """All that is kept.

    Attributes:
        head: The first refits, whole: as many as fit in memory.
        failed: For every refit, like `utility` and `selected`, whose bits are packed.
        sums: Over every refit, if `head` does not hold them all.
    """

    head: Refitted
    failed: Bool[np.ndarray, " trials"]
    utility: Float[np.ndarray, " trials"]
    selected: Shaped[np.ndarray, "trials bytes"] | None
    sums: dict[str, Any] | None

    def __len__(self) -> int:
        return len(self.failed)

    @property
    def provisional(self) -> bool:
        """Whether any failed for the machine's reasons, such as a time limit."""
        return bool(is_provisional(self.utility).any())

    def agrees_with(self, setup: Setup) -> bool:
        """Whether all arrays have the shapes that they were saved with."""
        kept, each_refit = len(self.head.failed), jax.tree.leaves((self.utility, self.selected))
        parts = (jax.tree.leaves(each._replace(logits=None)) for each in (self.head, setup.whole))
        of_rows = [setup.rows.y, setup.rows.weights, setup.rows.groups, setup.whole.counts[0]]
        return (
            all(own.shape == (kept, *one.shape[1:]) for own, one in zip(*parts, strict=True))
            and all(len(each) == len(self) for each in each_refit)
            and all(len(each) == len(setup.rows) for each in jax.tree.leaves(of_rows))
            and (kept == len(self) if self.sums is None else kept < len(self))
        )


class Recorder:
    """Takes refits in order.

    Args:
        memory: The bytes that whole matrices may take.
    """

    def __init__(self, setup: Setup, trials: int, memory: float, earlier: Record | None) -> None:
        # Logits are kept for all refits or for none, and those of format 1 have none.
        first = setup.whole if earlier is None else earlier.head
        self._logits = setup.design == "Bootstrap" and first.logits is not None
        one = self._as_kept(setup.whole)
        each = sum(part.nbytes for part in jax.tree.leaves(one))
        kept = min(trials, max(2, int(min(memory / each, trials + 1)) // 2 * 2))
        if earlier is not None:
            known = len(earlier.head.failed)
            kept = max(kept, known) if earlier.sums is None else known
        self._setup, self._streams, self.done = setup, kept < trials, 0
        self._head = jax.tree.map(lambda a: np.empty((kept, *a.shape[1:]), a.dtype), one)
        self._small: list[tuple] = []
        self._sums: dict[str, Any] | None = None
        if earlier is not None and earlier.sums is not None:
            self._head, self._sums, self.done = earlier.head, earlier.sums, len(earlier)
            self._small.append((earlier.failed, earlier.utility, earlier.selected))
        elif earlier is not None:
            self.take(blocks_of(earlier.head))

    def take(self, chunks: Iterable[Refitted]) -> None:
        for block in reblocked(chunks) if self._streams else chunks:
            block, size = self._as_kept(block), len(block.failed)
            for whole, part in zip(*map(jax.tree.leaves, (self._head, block)), strict=True):
                if len(free := whole[self.done : self.done + size]):
                    free[...] = part[: len(free)]
            packed = None if block.selected is None else np.packbits(block.selected.mask, axis=1)
            sums = self._summed(block) if self._streams else None
            self._small.append((block.failed.copy(), block.utility.copy(), packed))
            self._sums, self.done = sums, self.done + size

    def record(self) -> Record | None:
        """Of the draws that are complete."""
        if not (done := self.done - self.done % self._setup.per_draw):
            return None
        small = jax.tree.map(lambda *parts: np.concatenate(parts)[:done], *self._small)
        head = jax.tree.map(lambda each: _read_only(each[:done]), self._head)
        return Record(head, *small, self._sums if done > len(head.failed) else None)  # type: ignore[call-arg]

    def _as_kept(self, block: Refitted) -> Refitted:
        return block if self._logits else block._replace(logits=None)

    def _summed(self, block: Refitted) -> dict[str, Any]:
        setup, found = self._setup, dict[str, Any]()
        if block.scores is not None:
            found["own_scores"] = own_scores(setup, block)
        if setup.design == "Coins":
            found["utilities"] = utilities(setup, block)
        if has_one_prediction(setup):
            found["movements"] = movements(setup, block, usual_threshold(setup))
        return {k: v if self._sums is None else self._sums[k] + v for k, v in found.items()}


def blocks_of(refits: Refitted) -> Iterator[Refitted]:
    size = _block_size(refits)
    for start in range(0, len(refits.failed), size):
        yield jax.tree.map(functools.partial(_rows, start, start + size), refits)


def reblocked(chunks: Iterable[Refitted]) -> Iterator[Refitted]:
    """The same refits in blocks that are worth a pass over the sums, and that part no draw."""
    waiting, count = list[Refitted](), 0
    for chunk in chunks:
        waiting.append(chunk)
        count += len(chunk.failed)
        if count >= _block_size(chunk):
            block, even = _joined(waiting), count - count % 2
            yield jax.tree.map(functools.partial(_rows, 0, even), block)
            waiting, count = [jax.tree.map(functools.partial(_rows, even, count), block)], count % 2
    if count:
        yield _joined(waiting)


def _joined(chunks: list[Refitted]) -> Refitted:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)


def _block_size(refits: Refitted) -> int:
    widest = max(int(np.prod(each.shape[1:])) for each in jax.tree.leaves(refits))
    return max(1, _BLOCK // widest // 2) * 2


def _rows(start: int, stop: int, array: np.ndarray) -> np.ndarray:
    return array[start:stop]


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
