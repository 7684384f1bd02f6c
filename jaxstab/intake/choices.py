"""What is chosen for a learner and its rows: the intercept, the loss, and the table's form."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, Literal

import equinox as eqx
import jax
import numpy as np

from jaxstab import checks
from jaxstab.core.distribution import Distribution
from jaxstab.core.domain import REALS, Domain
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Absolute, Loss, NoLoss
from jaxstab.core.memo import copied, memoized
from jaxstab.distributions.rows import feature_domain, frozen, label_domain
from jaxstab.distributions.table import reading
from jaxstab.distributions.table.table import Table, is_own, with_labels
from jaxstab.hosted.contents import Held
from jaxstab.hosted.originals import Originals
from jaxstab.identity.computation import cache_key
from jaxstab.intake.padding import learners_in
from jaxstab.intake.precision import rounded_column
from jaxstab.learners.bagged import Bagged
from jaxstab.learners.linear.erm import WithIntercept
from jaxstab.losses import Hinge, Squared, ZeroOne

Place = Literal["jax", "host", "wrapped"]  # the last for a learner that holds one on the host
Labels = Literal["given", "classes", "floats"]

_MOST_CLASSES = 100  # beyond which whole numbers are classes only if the user says so


def choose(
    learner: Learner, distribution: Distribution, n: int, loss: Loss | None
) -> tuple[Learner, Distribution, Loss]:
    """The three as a trial takes them. With no loss, that is the default."""
    if loss is not None:
        checks.instance("loss", loss, Loss, "Squared() or losses.from_function(f)")
    if is_own(distribution):
        learner = _with_intercepts(learner)
    scored_by = loss or default_loss(learner, distribution)
    if isinstance(distribution, Table):
        distribution = _as_taken(distribution, learner, scored_by, n)
    if loss is None:
        _require_no_class_codes(distribution, learner, n)
    return learner, distribution, scored_by


def default_loss(learner: Learner, distribution: Distribution) -> Loss:
    trained_on = learner.declaration.training_loss
    if trained_on is not None and not caps_hinge(learner, trained_on):
        return trained_on
    return Absolute() if distribution.domain.labelled else NoLoss()


def shared_loss(learners: Iterable[Learner], distribution: Distribution) -> Loss | None:
    """The default for learners that are set side by side."""
    first, *others = (default_loss(each, distribution) for each in learners)
    if all(eqx.tree_equal(first, other) for other in others):
        return first
    return Absolute() if distribution.domain.labelled else None


def refit_loss(learner: Learner, table: Table, usual: Loss) -> Loss:
    """The default for refits, whose readers count right decisions."""
    if table.y is None:
        return usual
    domain = interpreted(table.domain, learner, usual)
    if not domain.classes:
        return learner.declaration.training_loss or Squared()
    return ZeroOne(ignore=getattr(domain, "ignore", None))


def interpreted(domain: Domain, learner: Learner, loss: Loss) -> Domain:
    """The domain, with its labels as the losses read them."""
    trained_on = learner.declaration.training_loss
    return loss.interpret(domain if trained_on is None else trained_on.interpret(domain))


def caps_hinge(learner: Learner, loss: Loss) -> bool:
    """Whether a wrapper has dropped the scores, so that the hinge loss could never exceed 2."""
    if type(loss) is not Hinge:
        return False
    declared = learner.declaration
    if type(declared.training_loss) is Hinge and not declared.gives_scores:
        return True
    return any(
        inner.declaration.gives_scores or getattr(inner, "_has_margins", False)
        for each in learners_in(learner, within_users=False)
        if isinstance(each, Bagged)
        for inner in learners_in(each, within_users=False)
    )


def would_overflow(learner: Learner, domain: Domain, n: int) -> bool:
    """Whether the sums and squares of integer labels could wrap around in a user's own code."""
    if domain.classes or not 2**31 <= n * max(map(abs, domain.labels)) ** 2 < math.inf:
        return False
    return not learner.declaration.model_is_rows and cache_key(learner, code=False).has_user_code


def uncoded(table: Table) -> Table:
    """With the numbers that were given as labels."""
    names = table._metadata.labels
    y = table.y.astype(np.int32) if names is None else np.array(names)[table.y]
    y, _ = reading.read_labels(y)
    return with_labels(table, y, None, labels=None, recoded=False, implied=False)


def labelled_as_given(table: Table) -> Table:
    """Without any conversion of its labels that was made for one experiment."""
    return memoized(table, "given", lambda: uncoded(table)) if table._metadata.implied else table


def in_place(table: Table, place: Place) -> Table:
    """Raises `ValueError` if JAX is to hold features that it cannot."""
    originals = table.domain.originals
    if place == "jax":
        if originals is not None:
            table = copied(table, _domain=dataclasses.replace(table.domain, originals=None))
        return _in_arrays(table)
    if originals is not None and originals.place == place:
        return table
    metadata, x = table._metadata, table.x
    if (contents := metadata.given(x)) is not None and contents.is_sparse:
        x = x if isinstance(x, Held) else Held.of(contents)
    originals = Originals(
        None if isinstance(x, Held) else x,
        table.y,
        table.weights,
        contents,
        metadata.unencoded,
        metadata.labels,
        place=place,
        coarse=rounded_column(table) is not None,
    )
    domain = dataclasses.replace(table.domain, originals=originals)
    return copied(table, x=jax.tree.map(frozen, x), _domain=domain)


def _with_intercepts(part: Any) -> Any:
    """With an intercept in each linear learner that leaves that open, however deep it lies."""
    if isinstance(part, WithIntercept):
        if part.intercept is not None:
            return part
        return memoized(part, "with intercept", lambda: copied(part, intercept=True))
    if not isinstance(part, Learner):
        return part
    changes = {}
    for name, value in vars(part).items():
        leaves, structure = jax.tree.flatten(value, lambda each: isinstance(each, Learner))
        new = [*map(_with_intercepts, leaves)]
        if any(one is not other for one, other in zip(new, leaves, strict=True)):
            changes[name] = jax.tree.unflatten(structure, new)
    return copied(part, **changes) if changes else part


def _as_taken(table: Table, learner: Learner, loss: Loss, n: int) -> Table:
    """Labels such as ±1 become classes only where they could not be read as they are."""
    place = _place_of(learner)
    given = _variant(table, place, "given")
    if given.domain.classes or not given.domain.labelled:
        return given
    read = _readable(given.domain, learner, loss)
    # Counted from 0, the classes 1 and 2 would have an empty one before them.
    lacks_first = read is not None and read.classes and read.labels.low >= 1
    if read is not None and not lacks_first and (place == "jax" or _accepts(learner, read, n)):
        overflows = given.y.dtype.kind == "i" and given.y.ndim == 1
        overflows = overflows and would_overflow(learner, read, n)
        return _variant(table, place, "floats") if overflows else given
    coded = _variant(table, place, "classes")
    if (as_coded := _readable(coded.domain, learner, loss)) is None:
        return given
    # If the loss reads only the codes, it is for the learner to say why it will not have them.
    return coded if place == "jax" or read is None or _accepts(learner, as_coded, n) else given


def _variant(table: Table, place: Place, labels: Labels) -> Table:
    """Each is made once, so that the cells of a sweep share it."""

    def made() -> Table | None:
        found = labelled_as_given(table)
        if labels == "floats":
            found = with_labels(found, found.y.astype(np.float64), None, implied=True)
        elif labels == "classes" and (codes := reading.as_codes(found.y, _MOST_CLASSES)):
            coding = {"labels": codes[1], "recoded": True, "implied": True}
            found = with_labels(found, codes[0], len(codes[1]), **coding)
        found = in_place(found, place)
        return None if found is table else found  # a table that held itself would be freed late

    return memoized(table, (place, labels), made) or table


def _in_arrays(table: Table) -> Table:
    if not isinstance(table.x, Held):
        return table
    if table.x.contents.obstacle is not None:
        raise ValueError(f"A learner in JAX takes arrays of numbers. {table.x.contents.obstacle}")
    rows = table.x.contents.take(np.asarray(table.x.positions))
    x = frozen(reading.as_array(rows, table.keep_dtype))
    return copied(table, x=x, _domain=feature_domain(x, table.domain))


def _require_no_class_codes(rows: Distribution, learner: Learner, n: int) -> None:
    """A few whole numbers may be classes or counts, and nothing here says which."""
    declared = learner.declaration
    if declared.training_loss or not declared.predicts or declared.clusters or declared.transforms:
        return
    if isinstance(rows, Table):
        if rows.domain.classes or rows._metadata.regression:
            return
        y, seen, categorical = rows.y, rows.domain, rows._metadata.categorical
        categorical = categorical or seen.labels == (-1, 1)  # as for down, level and up
        given = "Table(x, y, classes={})"
    elif rows.domain.labels == REALS and (pilot := rows._pilot()) and pilot[1] is not None:
        y, seen, categorical = pilot[1], label_domain(pilot[1]), False
        given = "from_function(sample, classes={})"
    else:
        return
    are_small = seen.whole_labels and seen.labels.low <= 1 < seen.labels.high < _MOST_CLASSES
    if not (are_small or (categorical and not (y % 1).any())):
        return
    count = memoized(rows, "distinct labels", lambda: len(np.unique(y)))
    classes = int(seen.labels.high) + 1 if are_small and count <= seen.labels.width else count
    as_classes = dataclasses.replace(
        rows.domain, labels=seen.labels, whole_labels=seen.whole_labels, classes=classes
    )
    if 2 < count <= y.size / 2 and _accepts(learner, as_classes, n):
        if not isinstance(rows, Table):  # which alone can code its labels from 0
            classes = int(seen.labels.high) + 1
        raise ValueError(
            f"The labels are {count} whole numbers in {seen.labels}. If they name classes, give "
            f"{given.format(classes)}. If they are regression targets, say so with "
            "loss=Absolute() or loss=Squared()."
        )


def _place_of(learner: Learner) -> Place:
    if _is_on_host(learner):
        return "host"
    return "wrapped" if any(map(_is_on_host, jax.tree.leaves(learner, _is_on_host))) else "jax"


def _is_on_host(part: Any) -> bool:
    return isinstance(part, Learner) and getattr(part, "_on_host", False)


def _readable(domain: Domain, learner: Learner, loss: Loss) -> Domain | None:
    try:
        return interpreted(domain, learner, loss)
    except ValueError:
        return None


def _accepts(learner: Learner, domain: Domain, n: int) -> bool:
    try:
        learner.declaration.check(domain, n)
    except ValueError:
        return False
    return True
