"""The uniform stability of kernel ridge regression."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
from jaxtyping import Array, Float

from jaxstab import checks
from jaxstab.bounds.bound import Inapplicable
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.model import Model
from jaxstab.losses import Squared


class KernelModels(NamedTuple):
    """The models are functions in the Hilbert space of a kernel with k(x, x) = 1.

    Attributes:
        distance: That of two models, in the space's norm. No prediction differs by more.
    """

    distance: Callable[[Model, Model], Float[Array, ""]]


def kernel_ridge(l2: float, n: int, largest_label: float = 1.0) -> float:
    """4M·(1 + 1/√(2·l2))/(l2·n): the most by which a neighbour moves kernel ridge's prediction.

    The kernel has k(x, x) ≤ 1, labels lie in [−M, M], and the penalty is l2/2·‖f‖², as in
    `KernelRidge`. Then ‖f‖ ≤ M/√(2·l2), which limits each residual, and the two rows that differ
    move f in norm by at most the sum of their residuals over n·l2/2.

    Args:
        l2: The weight of the penalty.
        n: The number of rows.
        largest_label: M.

    Returns:
        The stability ε of the predictions, and of the function in the kernel's norm.

    Examples:
        >>> round(js.bounds.kernel_ridge(l2=0.5, n=1000), 6)
        0.016

    References:
        Bousquet and Elisseeff, "Stability and Generalization", 2002.
    """
    l2, size = checks.real_number("l2", l2, above=0), checks.proven("largest_label", largest_label)
    return 4 * (size + _largest_norm(l2, size)) / (l2 * checks.whole_number("n", n))


def movement(experiment: Experiment, l2: float) -> tuple[float, float, float, bool, Range]:
    """The fields of a `Movement`."""
    domain, loss, n = experiment.domain, experiment.loss, experiment.n
    if math.isinf(size := max(map(abs, domain.targets))):
        raise Inapplicable("the labels have no known bound")
    epsilon, reach = kernel_ridge(l2, n, size), _largest_norm(l2, size)
    # For one-hot labels both limit the Euclidean norm over the classes. A loss may sum over those.
    is_summed = domain.multiclass and type(loss) is not Squared
    spread = max(1, math.sqrt(domain.classes or 0) / 2) if is_summed else 1
    predictions = Range(-spread * reach, spread * reach)
    change = epsilon and loss.lipschitz(predictions, domain) * spread * epsilon
    # Each entry of a vector label is a problem of its own, and all of them move.
    labels = jax.eval_shape(lambda: experiment.distribution.sample(jax.random.key(0), n).y)
    norm = epsilon * math.sqrt(math.prod(labels.shape[1:]))
    return epsilon, change, norm, True, loss.range(predictions, domain)


def _largest_norm(l2: float, largest_label: float) -> float:
    """A direction of variance σ takes √σ/(σ + l2/2) of the labels, which peaks at σ = l2/2."""
    return largest_label / math.sqrt(2 * l2)
