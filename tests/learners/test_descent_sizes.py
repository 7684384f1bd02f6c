"""GD and SGD with n, steps and epochs as arguments of one program."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxstab as js
from jaxstab import tracing
from jaxstab.core.sizes import Size
from jaxstab.engine.plan import Plan
from jaxstab.engine.program import Program
from jaxstab.kernels import passes
from jaxstab.learners.gradient.orders import visits
from tests.engine.test_sizes import assert_padding_changes_nothing, key_of, table

D, L, M, P = js.distributions, js.learners, js.measures, js.perturbations
LOSS, SPHERE, MLP = js.losses.CrossEntropy(), D.LogisticSphere(3), js.models.MLP(4, dropout=0.2)
X = np.float32(np.random.default_rng(0).normal(size=(90, 70)) / 8)
CLASSES = D.Table(X, np.arange(90) % 3, classes=3)
WEIGHTED = table(weights=np.random.default_rng(1).uniform(0.5, 2, 90))
REPLACED, REMOVED = M.ParameterChange(), M.ParameterChange(P.RemoveOne())
FALLING = js.schedules.InverseSqrt(0.5)


@pytest.mark.parametrize("removed", [[1, 4], None])
@pytest.mark.parametrize("order", ["reshuffle", "shuffle-once", "fixed", "replacement"])
@pytest.mark.quick_cases(0)
def test_an_order_makes_the_same_visits_at_any_capacity(order, removed):
    gone = None if removed is None else jnp.array(removed)
    drawn = jax.jit(lambda n, count: visits(jax.random.key(0), order, n, count, gone))
    for n, count in (7, 23), (16, 9):
        exact = jax.jit(lambda n=n, count=count: drawn.__wrapped__(n, count))()
        padded = drawn(Size(np.int32(n), 1, 16), Size(np.int32(count), 1, 32))
        np.testing.assert_array_equal(padded[:count], exact)


@pytest.mark.parametrize(
    ("learner", "rows", "measures"),
    [
        (L.SGD(LOSS, 101, FALLING, 0.8, 0.1), SPHERE, REPLACED),
        (L.GD(LOSS, 9, FALLING, 0.8), table(), REMOVED),
        (L.SGD(LOSS, 30, 0.1, order="reshuffle", batch_size=3), WEIGHTED, REMOVED),
        (L.SGD(LOSS, epochs=3, learning_rate=0.1, order="reshuffle"), table(), [REMOVED, M.Gap()]),
        (L.SGD(LOSS, epochs=2, learning_rate=0.1, batch_size=4, model=MLP), SPHERE, REPLACED),
        (
            L.SGD(LOSS, 50, 0.01, order="shuffle-once", optimizer=optax.adam),
            CLASSES,
            M.Stability(9, P.FlipLabel()),
        ),
        (L.SGD(LOSS, 20, 0.1, order="fixed"), WEIGHTED, M.Trajectory(7)),
        (L.GD(LOSS, 9, 0.5, model=MLP), SPHERE, REMOVED),
        (L.GD(LOSS, 9, 0.5, l2=0.1), CLASSES, [REPLACED, M.Gap()]),
        (L.GD(LOSS, 9, 0.5), WEIGHTED, M.Gap(every=4)),
    ],
)
@pytest.mark.quick_cases(0)
def test_padded_trials_are_those_of_the_exact_sizes(learner, rows, measures):
    assert_padding_changes_nothing(js.Experiment(learner, rows, 37), measures)


@pytest.mark.parametrize("model", [None, MLP])
@pytest.mark.slow
def test_an_accelerator_takes_only_the_true_steps(model):
    plan = Plan.of(js.Experiment(L.SGD(LOSS, 21, FALLING, 0.8, model=model), SPHERE, 9), REPLACED)

    def values(task):
        with tracing.traced_for("gpu"):
            words = jnp.zeros(2, jnp.uint32), jnp.uint32(0)
            return jax.jit(lambda: passes.first_pass(lambda: task.values(*words))[0])()

    np.testing.assert_allclose(values(plan.task(10)), values(plan.recipe), rtol=1e-4)


def programs(learners, sizes, measure=REPLACED):
    experiments = [js.Experiment(each, SPHERE, n) for each in learners for n in sizes]
    return len({key_of(each, measure, 100) for each in experiments})


def test_a_sweep_over_sizes_has_one_program():
    for kind in L.GD, L.SGD:
        for model in None, MLP:
            assert programs([kind(LOSS, t, 0.1, model=model) for t in (5, 200)], (25, 280)) == 1
    by_epochs = [L.SGD(LOSS, epochs=each, learning_rate=0.1, order="reshuffle") for each in (1, 30)]
    assert programs(by_epochs, (25, 280)) == 1
    assert programs([L.SGD(LOSS, t, 0.1) for t in (5, 9)], (25, 280), M.Trajectory()) == 2


def test_gd_shows_no_padding_to_what_could_count_it():
    class Centred(js.models.Linear):
        def apply(self, params, x, key):
            return super().apply(params, x - x.mean(0), key)

    private = optax.contrib.dpsgd(0.1, 1.0, 1.0, 0)
    for learner in L.GD(LOSS, 5, 0.1, model=Centred()), L.GD(LOSS, 5, optimizer=private):
        assert Plan.of(js.Experiment(learner, SPHERE, 25), REPLACED).task(100).experiment.n == 25


def test_no_trial_waits_for_another_in_a_loop_over_the_steps():
    learner = L.SGD(LOSS, 9, 0.1, model=MLP)
    assert not Program.of(Plan.of(js.Experiment(learner, SPHERE, 9), REPLACED).task(10)).cost.waits
