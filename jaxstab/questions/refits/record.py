"""What is kept of the refits: whole matrices while they fit, and sums after that."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxstab.questions.refits import sums
from jaxstab.questions.refits.blocks import Reader
from jaxstab.questions.refits.task import Refitted
from jaxstab.stats.summary import is_provisional

_BLOCK = 2**21  # cells that are summed at once


@dataclasses.dataclass(frozen=True)
class Places:
    """Some rows: what the user calls them, and what is known of them."""

    index: Any  # a pandas Index
    y: Shaped[np.ndarray, "rows *label"] | None
    weights: Float[np.ndarray, " rows"] | None
    groups: np.ndarray | None
    group_labels: np.ndarray | None = None  # which format 1 lacks

    def __len__(self) -> int:
        return len(self.index)

    @property
    def masses(self) -> Float[np.ndarray, " rows"]:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def units(self) -> Int[np.ndarray, " rows"]:
        """Each row's group, or else its position."""
        return np.arange(len(self)) if self.groups is None else self.groups

    def group_names(self, rows: Int[np.ndarray, " chosen"]) -> np.ndarray:
        """What the user calls the group of each of these rows."""
        units = self.units[rows]
        return units if self.group_labels is None else self.group_labels[units]

    def by_unit(self) -> tuple[Int[np.ndarray, " rows"], Int[np.ndarray, " units"]]:
        """The rows, unit after unit, and where each unit begins among those."""
        rows = np.argsort(self.units, kind="stable").astype(np.int32)
        return rows, np.flatnonzero(np.diff(self.units[rows], prepend=-1)).astype(np.int32)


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
        keeps_logits: Whether new refits have logits, if the whole table's fit has.
        lacks_probabilities: Whether it gives margins or other numbers for two classes.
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
    keeps_logits: bool = False
    lacks_probabilities: bool = False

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


def sum_readers(setup: Setup, threshold: float | None = None) -> dict[str, Reader]:
    """Those of the sums that these refits have, by name."""
    found = {}
    if setup.whole.scores is not None:
        found["own_scores"] = Reader(sums.own_scores, setup.per_draw == 2)
    if setup.design == "Coins":
        found["utilities"] = Reader(sums.utilities)
    if has_one_prediction(setup):
        cut = usual_threshold(setup) if threshold is None else threshold
        if setup.classes == 2 and cut == 0.5:  # a tied vote decides for the second class
            cut = 0.5 - float(np.finfo(first_said(setup).dtype).eps) / 4
        found["movements"] = Reader(sums.movements, setup.whole, setup.at_points.start, cut)
    return found


def first_said(setup: Setup) -> Float[np.ndarray, "1 points *output"]:
    return setup.whole.predictions[:, setup.at_points]  # type: ignore[index]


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

    Attributes:
        kept: How many refits must be given whole, to `take`.
        reader: Gives all that is needed of the others, for `add`.
    """

    def __init__(self, setup: Setup, trials: int, memory: float, earlier: Record | None) -> None:
        # Logits are kept for all refits or for none, and those of format 1 have none.
        first = setup.whole if earlier is None else earlier.head
        self._logits = setup.keeps_logits and first.logits is not None
        one = self._as_kept(setup.whole)
        each = sum(part.nbytes for part in jax.tree.leaves(one))
        kept = min(trials, max(2, int(min(memory / each, trials + 1)) // 2 * 2))
        if earlier is not None:
            known = len(earlier.head.failed)
            kept = max(kept, known) if earlier.sums is None else known
        self._setup, self._streams, self.done, self.kept = setup, kept < trials, 0, kept
        self.reader = Reader(_recorded, sum_readers(setup) if self._streams else {})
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
            self.add(self.reader(block))

    def add(self, reading: tuple) -> None:
        """Take what `reader` gave for the next refits."""
        small, found = reading
        totals = {name: sums.total(each) for name, each in found.items()}
        if self._sums:
            totals = {name: self._sums[name] + each for name, each in totals.items()}
        self._small.append(jax.tree.map(np.array, small))  # a view would keep a whole buffer
        self._sums, self.done = totals, self.done + len(small[0])

    def record(self) -> Record | None:
        """Of the draws that are complete."""
        if not (done := self.done - self.done % self._setup.per_draw):
            return None
        small = jax.tree.map(lambda *parts: np.concatenate(parts)[:done], *self._small)
        head = jax.tree.map(lambda each: _read_only(each[:done]), self._head)
        return Record(head, *small, self._sums if done > len(head.failed) else None)  # type: ignore[call-arg]

    def _as_kept(self, block: Refitted) -> Refitted:
        return block if self._logits else block._replace(logits=None)


def _recorded(block: Refitted, readers: dict[str, Reader]) -> tuple:
    """What is kept of every refit, and the block's sums."""
    xp = block.failed.__array_namespace__()
    packed = None if block.selected is None else xp.packbits(block.selected.mask, axis=1)
    found = {name: reader(block) for name, reader in readers.items()}
    return (block.failed, block.utility, packed), found


def blocks_of(refits: Refitted, size: int | None = None) -> Iterator[Refitted]:
    size = size or _block_size(refits)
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


def cells_in(refits: Refitted) -> int:
    """The size of one refit's largest array."""
    return max(int(np.prod(each.shape[1:])) for each in jax.tree.leaves(refits))


def _joined(chunks: list[Refitted]) -> Refitted:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)


def _block_size(refits: Refitted) -> int:
    return max(1, _BLOCK // cells_in(refits) // 2) * 2


def _rows(start: int, stop: int, array: np.ndarray) -> np.ndarray:
    return array[start:stop]


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
