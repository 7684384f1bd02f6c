"""Kernel ridge regression: the learner, and its linear system."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.bounds.kernels import KernelModels
from jaxstab.core import sizes
from jaxstab.core.data import Dataset, Features, Sample, as_matrix, flatten_rows, masses
from jaxstab.core.declarations import Declaration, PenalisedMinimum
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Outputs
from jaxstab.kernels import conjugate_gradients, passes
from jaxstab.kernels.conjugate_gradients import Preconditioner, Vectors
from jaxstab.kernels.fusion import dot, stored
from jaxstab.kernels.inverse import WIDEST_IN_LANES
from jaxstab.kernels.lanes import one_by_one
from jaxstab.learners.kernel.matrices import KERNELS, Kernel
from jaxstab.learners.linear.design_matrix import first_twins
from jaxstab.losses import Squared

_MOST_CORRECTIONS = 4
_MOST_ROUNDING = 1e-3  # of a prediction, as a share of the labels' size


class Expansion(NamedTuple):
    """The function Σ coefficientsᵢ·k(rows.xᵢ, ·)."""

    rows: Dataset
    coefficients: Float[Array, "n *output"]


class KernelRidge(Learner):
    """The minimiser of the mean of (f(x) − y)², plus l2/2·‖f‖² in a kernel's norm.

    It is uniformly stable whatever the features: see `bounds.kernel_ridge`. As in scikit-learn it
    has no intercept, so far from the rows it predicts 0. With more than two classes it is fitted to
    their one-hot vectors, and its predictions need not lie in [0, 1].

    The model has the training `rows`, and `coefficients` for them. `ParameterChange` gives the
    distance of two such functions in the kernel's norm. A fit whose coefficients are so large that
    its floats would leave a prediction fewer than three digits counts as failed.

    Args:
        l2: The weight of the penalty, above 0; scikit-learn's alpha is n·l2/2.
        kernel: "rbf", for exp(−‖a − b‖²/(2·bandwidth²)), or "laplacian", for
            exp(−‖a − b‖₁/bandwidth).
        bandwidth: In the features' units. scikit-learn's gamma is 1/(2·bandwidth²) for "rbf", and
            1/bandwidth for "laplacian".

    Examples:
        With one row, f(x) = k(x, row)·y/(1 + l2/2).

        >>> fitted = js.fit(js.learners.KernelRidge(l2=2), ([0.0], [3.5]), seed=0)
        >>> [round(float(each), 3) for each in fitted.predict([[0.0], [1.0]])]
        [1.75, 1.061]
    """

    l2: float
    kernel: str = eqx.field(default="rbf", static=True)
    bandwidth: float = 1.0

    def __post_init__(self) -> None:
        self.l2 = checks.real_number("l2", self.l2, above=0)
        checks.one_of("kernel", self.kernel, KERNELS)
        self.bandwidth = checks.real_number("bandwidth", self.bandwidth, above=0)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Expansion:
        rows, targets = sample.dense(), sample.targets()
        numbers, dtype = (
            (flatten_rows(targets).T, masses(rows), self.l2 / 2),
            as_matrix(rows.x).dtype,
        )
        found = _coefficients(self._kernel.matrix(rows), *(jnp.asarray(a, dtype) for a in numbers))
        return Expansion(rows, found.T.reshape(targets.shape))

    def predict(self, model: Expansion, x: Features) -> Float[Array, "m *output"]:
        return self._at(model, Dataset(x))

    def outputs(self, model: Expansion, rows: Sample) -> Outputs:
        return Outputs(self._at(model, rows))

    def declare(self) -> Declaration:
        return Declaration(
            needs_labels=True,
            reads_weights=True,
            training_loss=Squared(),
            model_is_rows=True,
            hypotheses=KernelModels(self._distance),
            dependence=lambda domain, n: PenalisedMinimum(self.l2),
            failure_advice='Raise l2, or use dtype="float64".',
        )

    def _with_capacities(self, capacities: sizes.Capacities) -> tuple[Learner, sizes.Count]:
        pairs = 5 * capacities.n + 1024  # of a row with the others, and with the test rows
        return self, capacities.rows(pairs * (2 + capacities.width / 60), shared=256)

    @property
    def _kernel(self) -> Kernel:
        return Kernel(self.kernel, self.bandwidth)

    def _at(self, model: Expansion, rows: Sample) -> Float[Array, "m *output"]:
        sums = self._kernel.sums(model.rows, flatten_rows(model.coefficients), rows)
        return sums.reshape(-1, *model.coefficients.shape[1:])

    def _distance(self, first: Expansion, second: Expansion) -> Float[Array, ""]:
        """Equal rows are merged first. The squared norms of two near functions would cancel."""
        rows = first.rows.join(second.rows)
        twins = jnp.split(first_twins(Dataset(rows.x)), [len(first.rows)])
        one, other = (
            stored(jax.ops.segment_sum(flatten_rows(each.coefficients), places, len(rows)))
            for each, places in zip((first, second), twins, strict=True)
        )
        values = self._kernel.sums(rows, one - other, rows)
        return jnp.sqrt(jnp.maximum(((one - other) * values).sum(), 0))


def _coefficients(
    gram: Partial, y: Vectors, mass: Float[Array, " n"], penalty: Float[Array, ""]
) -> Vectors:
    """R·z, where (R·gram·R + penalty)·z = R·y and R holds the roots of the masses."""
    roots, y = jnp.sqrt(mass), jnp.where(mass > 0, y, 0)
    unit = jnp.maximum(jnp.abs(y).max(1, keepdims=True), jnp.finfo(y.dtype).tiny)
    b = roots * (y / unit)
    if passes.in_first_pass():
        z, valid = _refined(gram, roots, penalty, b)
        passes.require(valid)
    else:
        factor = jax.scipy.linalg.cho_factor(_matrix(gram(), roots, penalty))
        z = jax.scipy.linalg.cho_solve(factor, b.T).T
    is_resolved = _rounding(b, roots * z) <= _MOST_ROUNDING * _norms(b)
    return jnp.where(is_resolved, unit * roots * z, jnp.nan)


def _refined(matrix: Partial, *arrays: Array) -> tuple[Vectors, Bool[Array, ""]]:
    """z, and whether it is exact for labels that differ from these by a prediction's rounding."""
    is_small = len(arrays[0]) <= WIDEST_IN_LANES  # and so inverted at once, for many trials

    def solve(matrix: Partial, roots: Array, penalty: Array, b: Vectors) -> tuple[Vectors, Array]:
        gram = matrix()

        def times(z: Vectors) -> Vectors:
            return roots * dot(stored(roots * z), gram) + penalty * z

        def is_within(roundings: float, z: Vectors, residual: Vectors) -> Array:
            return (_norms(residual) <= roundings * _rounding(b, roots * z)).all()

        def correct(state: tuple[Array, Vectors, Vectors, Preconditioner]) -> tuple:
            taken, z, residual, preconditioner = state
            step, _, preconditioner = conjugate_gradients.solve(
                times,
                residual,
                lambda step, left: is_within(1, z + step, left),
                preconditioner.renewed(functools.partial(_matrix, gram, roots, penalty)),
            )
            return taken + 1, z + step, b - times(z + step), preconditioner

        first = Preconditioner.diagonal(1 / (jnp.square(roots) + penalty), is_due=is_small)
        _, z, residual, _ = lax.while_loop(
            lambda state: (state[0] < _MOST_CORRECTIONS) & ~is_within(8, *state[1:3]),
            correct,
            (jnp.int32(0), jnp.zeros_like(b), b, first),
        )
        return z, is_within(8, z, residual)

    return (solve if is_small else one_by_one(solve))(matrix, *arrays)


def _matrix(gram: Array, roots: Array, penalty: Array) -> Float[Array, "n n"]:
    return roots[:, None] * gram * roots + penalty * jnp.eye(len(gram), dtype=gram.dtype)


def _rounding(b: Vectors, coefficients: Vectors) -> Float[Array, "m 1"]:
    """Of one prediction, which is a sum over the coefficients."""
    return jnp.finfo(b.dtype).eps * (_norms(b) + _norms(coefficients))


def _norms(vectors: Vectors) -> Float[Array, "m 1"]:
    return jnp.linalg.norm(vectors, axis=1, keepdims=True)
