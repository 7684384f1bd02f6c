"""The privacy that an experiment's learner promises, by its own word or by a theorem."""

import functools
import math
from collections.abc import Callable, Iterator

from jaxstab import checks
from jaxstab.bounds import privacy
from jaxstab.bounds.bound import Bound, Inapplicable
from jaxstab.bounds.theorems import declared_losses, model_size, theorems_for
from jaxstab.core.declarations import (
    AddedNoise,
    Declaration,
    LinearModels,
    Relation,
    UniformlyStable,
)
from jaxstab.core.experiment import Experiment
from jaxstab.core.memo import copied
from jaxstab.core.overrides import has_users_class

_Curve = Callable[[float], float]  # from δ to ε
_MOST_TIGHTENINGS = 6


def promised_epsilon(
    experiment: Experiment,
    relation: Relation,
    delta: float,
    rows: int = 1,
    n: int | None = None,
) -> float | None:
    """The least ε for which the learner is known to be (ε, δ)-private, on rows of this domain.

    That is its declared `privacy`, or for `Noisy` what follows from how far a row can move the
    model. A table's domain is the range of its own rows.

    Args:
        experiment: The learner, and the domain that holds the rows of both neighbours.
        relation: How they differ: "add or remove", or "replace".
        delta: δ, from 0 to below 1.
        rows: In how many rows they differ.
        n: How many rows the larger has. By default the experiment's n.

    Returns:
        ε, or None if no finite one is promised.

    Examples:
        >>> learner = js.learners.Noisy(js.learners.Mean(), scale=0.01)
        >>> experiment = js.Experiment(learner, js.distributions.RandomBits(1), n=100)
        >>> round(js.bounds.promised_epsilon(experiment, "replace", delta=1e-5), 3)
        4.377
    """
    found = _curve(experiment, relation, rows, n)(privacy.checked_delta(delta))
    return found if found < math.inf else None


def promised_total_variation(
    experiment: Experiment, relation: Relation, rows: int = 1, n: int | None = None
) -> float | None:
    """The bound on total variation that follows from `promised_epsilon` at the best δ.

    Args:
        experiment: The learner, and the domain that holds the rows of both neighbours.
        relation: How they differ: "add or remove", or "replace".
        rows: In how many rows they differ.
        n: How many rows the larger has. By default the experiment's n.

    Returns:
        The bound, or None if nothing is promised.

    Examples:
        >>> learner = js.learners.Noisy(js.learners.Mean(), scale=0.01)
        >>> experiment = js.Experiment(learner, js.distributions.RandomBits(1), n=100)
        >>> round(js.bounds.promised_total_variation(experiment, "replace"), 4)
        0.3829
    """
    epsilon = _curve(experiment, relation, rows, n)
    # Where ε reaches 0, δ is the total variation itself. A promise may hold at a few δ only.
    flat = privacy.least(lambda delta: epsilon(delta) == 0, 1, halvings=16)
    known = [(epsilon(delta), delta) for delta in (0, 1e-5, 1e-4, 1e-3, 1e-2, flat) if delta < 1]
    return min((privacy.total_variation(*at) for at in known if at[0] < math.inf), default=None)


def gaps(experiment: Experiment, quantities: tuple[str, ...]) -> Iterator[Bound]:
    """For a learner that speaks of privacy, the bounds on these names for the mean gap."""
    declared = experiment.learner.declaration
    is_noisy = isinstance(declared.dependence(experiment.domain, experiment.n), AddedNoise)
    if declared.privacy is Declaration.privacy and not is_noisy:
        return
    width, value, reason = declared_losses(experiment).width, None, None
    if math.isinf(width):
        reason = "the loss is unbounded"
    elif experiment.domain.grouped:
        reason = "rows come in groups, and the promise is for one row"
    elif (tv := promised_total_variation(experiment, "replace")) is None:
        reason = "the learner promises no privacy on these rows"
    else:
        value = width * privacy.total_variation_gap(tv)
    for name in quantities:
        yield Bound(name, "TV stability", "Bassily et al. 2016", value, reason, trivial=width)


def _curve(experiment: Experiment, relation: Relation, rows: int, n: int | None) -> _Curve:
    checks.instance("experiment", experiment, Experiment, "Experiment(learner, distribution, n)")
    privacy.checked_relation(relation)
    if experiment.domain.grouped:
        raise ValueError(
            "A promise is for rows, and this experiment counts and changes whole groups. Give the "
            "Table groups=False, and count n in rows. For a group, give its size as rows=."
        )
    n = experiment.n if n is None else checks.whole_number("n", n)
    rows = checks.whole_number("rows", rows, most=n)
    declared, domain = experiment.learner.declaration, experiment.domain

    def of_one_row(delta: float) -> float:
        lengths = [n] if relation == "replace" else range(n - rows + 1, n + 1)
        said = [declared.privacy(domain, length, relation, delta) for length in lengths]
        return max(
            math.inf if each in (None, math.inf) else checks.proven("The promised ε", each)
            for each in said
        )

    curves: list[_Curve] = [functools.partial(_of_group, of_one_row, rows)]
    if isinstance(noisy := declared.dependence(domain, n), AddedNoise) and noisy.scale:
        inner = copied(experiment, learner=noisy.learner, n=n)
        distance, entries = _sensitivity(inner, relation, rows)
        if (shift := distance / noisy.scale) < math.inf and noisy.noise == "gaussian":
            curves.append(functools.partial(privacy.gaussian_epsilon, shift))
        elif shift < math.inf:
            curves.append(functools.partial(privacy.laplace_epsilon, shift * math.sqrt(entries)))
    return lambda delta: min(curve(delta) for curve in curves)


def _of_group(of_one_row: _Curve, rows: int, delta: float) -> float:
    """(ε, δ) for one row gives (kε, δ·(1 + e^ε + … + e^((k−1)ε))) for k."""
    own = delta
    for _ in range(_MOST_TIGHTENINGS):
        epsilon = of_one_row(own)
        if rows == 1 or not delta:
            return rows * epsilon
        if rows * epsilon > 700:
            break
        allowed = delta / sum(math.exp(k * epsilon) for k in range(rows))
        if own <= allowed:
            return rows * epsilon
        own = allowed / 4
    return rows * of_one_row(0.0)


def _sensitivity(experiment: Experiment, relation: Relation, rows: int) -> tuple[float, int]:
    """How far so many rows move the parameters in every run, and how many of those move."""
    declared, domain = experiment.learner.declaration, experiment.domain
    # Removing a row from a mean over rows is replacing it by the others, each in part. So the
    # built-in theorems hold for that too, but a user's own claim need not.
    is_covered = relation == "replace" or not (
        rows == experiment.n or has_users_class(experiment.learner)
    )
    form = declared.hypotheses
    is_covered = is_covered and not experiment.distribution._inherits_domain
    if domain.weights is not None or not is_covered or not isinstance(form, LinearModels):
        return math.inf, 0
    fact, entries = declared.dependence(domain, experiment.n), model_size(experiment)
    if isinstance(fact, UniformlyStable) and not form.features:  # the model is its prediction
        entries = 2 * entries // domain.classes if domain.multiclass else entries  # type: ignore[operator]
        return rows * fact.epsilon * math.sqrt(entries), entries
    distance = math.inf
    for theorem in theorems_for(experiment):
        try:
            moves = theorem.movement()
        except Inapplicable:
            continue
        distance = min(distance, moves.parameters if moves.uniform else math.inf)
    return rows * distance, entries
