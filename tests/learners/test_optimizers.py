"""GD and SGD against plain loops that call each optimizer the way optax documents."""

import ast
import contextlib
import functools
import inspect
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

import jaxstab as js

L, M, P = js.learners, js.measures, js.perturbations
KEY, N, STEPS, L2, LOSS = jax.random.key(5), 6, 7, 0.05, js.losses.Logistic()
X = np.random.default_rng(0).normal(size=(N + 1, 3)).astype(np.float32)
Y = np.array([0, 1, 1, 0, 1, 1, 0], np.float32)
WEIGHTS = np.array([1, 3, 0.5, 2, 0, 1, 4], np.float32)
START = {"w": np.array([0.3, -0.2, 0.1], np.float32), "b": np.array([0.2], np.float32)}
MODEL = (lambda key, x: jax.tree.map(jnp.asarray, START), lambda p, x: x @ p["w"] + p["b"])
SPHERE, SGD, ADAM = js.distributions.LogisticSphere(3), optax.sgd(0.3), optax.adam(0.1)
SEARCH = "value", "grad", "value_fn"


def trial_key(number=0):
    """The key that a fit gives to the optimizer's first, second, … random part."""
    return jax.random.fold_in(jax.random.fold_in(KEY, 3), number)


class Use(NamedTuple):
    """How optax says to call an optimizer."""

    extras: tuple = ()
    per_row: bool = False
    paired: bool = False
    point: object = lambda state, params: params


def plain_loop(optimizer, use, rows, batches, project=lambda params: params):
    """The model after each step, as a vector."""
    weights = jnp.ones(len(rows.y)) if rows.weights is None else rows.weights / rows.weights.mean()

    def row_loss(p, i):
        loss = jnp.logaddexp(0, -(2 * rows.y[i] - 1) * (rows.x[i] @ p["w"] + p["b"][0]))
        return weights[i] * loss + L2 / 2 * (p["w"] @ p["w"] + p["b"] @ p["b"])

    def step(carry, batch):
        def f(p):
            return jax.vmap(row_loss, (None, 0))(p, batch).mean()

        params, state = carry
        here = params.fast if use.paired else params
        value, grad = jax.value_and_grad(f)(here)
        extras = {"value": value, "grad": grad, "value_fn": f, "obj_fn": f}
        extras["grad_fn"] = jax.grad(lambda p, _: f(p))
        if use.per_row:
            grad = jax.vmap(jax.grad(row_loss), (None, 0))(here, batch)
        updates, state = optimizer.update(grad, state, params, **{k: extras[k] for k in use.extras})
        params = project(optax.apply_updates(params, updates))
        return (params, state), flat(params.slow if use.paired else use.point(state, params))

    params = jax.tree.map(lambda leaf: jnp.asarray(leaf, rows.x.dtype), START)
    params = optax.LookaheadParams.init_synced(params) if use.paired else params
    return jax.lax.scan(step, (params, optimizer.init(params)), batches)[1]


def flat(params):
    return jnp.concatenate([params["w"], params["b"]])


def learner(optimizer, rate=None, options=None, kind=L.GD, **settings):
    settings |= {"model": MODEL, "optimizer": optimizer, "optimizer_options": options}
    return kind(LOSS, STEPS, rate, l2=L2, **settings)


def rows_of(positions, weighted=False, dtype=np.float32):
    x, y, weights = (jnp.asarray(column[positions], dtype) for column in (X, Y, WEIGHTS))
    return js.Dataset(x, y, weights=weights if weighted else None)


def traced_floats(tree):
    """As the engine passes them. Call it while tracing."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf) + 0 if type(leaf) is float else leaf, tree)


def free(find=lambda state: state):
    return Use(point=lambda state, params: contrib.schedule_free_eval_params(find(state), params))


def last_true_step(state, params):
    return jax.tree.map(
        lambda now, kept: jnp.where(state.steps_since_sync > 0, kept, now), params, state.cache
    )


def free_weights(state, params):
    inner = state.inner_states["w"].inner_state
    return params | {"w": (params["w"] - 0.1 * inner.z["w"]) / 0.9}


def sam(outer=SGD, **options):
    return contrib.sam(outer, optax.chain(contrib.normalize(), optax.sgd(0.2)), **options)


def private(key=0):
    return contrib.dpsgd(0.3, 0.4, 0.5, key)


def aggregate(key=0):
    return contrib.differentially_private_aggregate(0.4, 0.5, key)


def sophia(key):
    estimator = contrib.hutchinson_estimator_diag_hessian(jax.random.key_data(key))
    return contrib.sophia(0.1, gamma=50.0, update_interval=2, hessian_diagonal_fn=estimator)


def ahead(inner=ADAM):
    return optax.lookahead(inner, 3, 0.5)


def two_noises(first, second):
    return optax.chain(optax.add_noise(0.1, 0.5, first), optax.noisy_sgd(0.3, key=second))


FREE, CLIP = contrib.schedule_free_sgd(0.5), optax.clip(0.2)
PLATEAU = contrib.reduce_on_plateau(0.5, patience=1, rtol=0.2)
BACKTRACK = optax.scale_by_backtracking_linesearch(5, store_grad=True)
inject = optax.inject_hyperparams

# Each case: the optimizer, or a function of its random keys; and how optax says to call it.
BUILT = {
    "dpsgd": (private, Use(per_row=True)),
    "schedule-free in a chain": (optax.chain(CLIP, FREE), free(lambda state: state[1])),
    "lookahead": (ahead(), Use(paired=True)),
    "plateau": (optax.chain(ADAM, PLATEAU), Use(("value",))),
    "lbfgs": (optax.lbfgs(), Use(SEARCH)),
    "backtracking": (optax.chain(optax.sgd(9.0), BACKTRACK), Use(SEARCH)),
    "sophia": (sophia, Use(("obj_fn",))),
    "two noises": (two_noises, Use()),
    "sam": (sam(sync_period=3), Use(point=last_true_step)),
    "opaque sam": (optax.chain(CLIP, sam(opaque_mode=True)), Use(("grad_fn",))),
    "mechanize": (contrib.mechanize(optax.polyak_sgd(), s_init=0.1), Use(("value",))),
    "MultiSteps": (optax.MultiSteps(ADAM, 2), Use()),
    "MultiSteps of polyak": (optax.MultiSteps(optax.polyak_sgd(), 2), Use(("value",))),
    "MultiSteps of schedule-free": (optax.MultiSteps(FREE, 2), free(lambda s: s.inner_opt_state)),
    "MultiSteps after the aggregate": (
        lambda key: optax.chain(aggregate(key), optax.MultiSteps(SGD, 2)),
        Use(per_row=True),
    ),
    "injected dpsgd": (  # its state holds a key among the hyperparameters too
        lambda _, key: inject(contrib.dpsgd)(0.3, 0.4, 0.5, key),
        Use(per_row=True),
    ),
    "injected polyak": (inject(optax.polyak_sgd)(), Use(("value",))),
    "injected schedule-free": (
        inject(contrib.schedule_free_sgd)(0.5),
        free(lambda state: state.inner_state),
    ),
    "lookahead of dpsgd": (lambda key: ahead(private(key)), Use(per_row=True, paired=True)),
    "lookahead in a chain": (optax.named_chain(("z", CLIP), ("a", ahead())), Use(paired=True)),
    "partition": (
        optax.partition({"w": FREE, "b": ADAM}, {"w": "w", "b": "b"}),
        Use(point=free_weights),
    ),
    "apply_if_finite": (
        lambda key: optax.apply_if_finite(optax.noisy_sgd(0.3, key=key), 2),
        Use(),
    ),
    "condition on the loss": (
        optax.conditionally_mask(SGD, lambda step, value: value > 0.5, forward_extra_args=True),
        Use(("value",)),
    ),
}


def with_keys(case, key):
    if not inspect.isfunction(case):
        return case
    return case(*map(key, range(len(inspect.signature(case).parameters))))


@pytest.mark.parametrize("name", BUILT)
@pytest.mark.slow
def test_a_pair_of_weighted_fits_matches_plain_loops_at_every_step(name):
    """GD and SGD take turns."""
    case, use = BUILT[name]
    stochastic = [*BUILT].index(name) % 2 == 0
    settings = {"kind": L.SGD, "batch_size": 4, "order": "reshuffle"} if stochastic else {}
    fitted = learner(with_keys(case, jax.random.key), **settings)
    sides = [rows_of(positions, True) for positions in ([0, 1, 2, 3, 4, 5], [0, 6, 2, 3, 4, 5])]
    pair = jax.jit(fitted.fit_pair)(KEY, sides[0], js.Edits(jnp.array([1]), rows_of([6], True)))
    batches = fitted.batches(KEY, N) if stochastic else np.tile(np.arange(N), (STEPS, 1))
    loop = jax.jit(functools.partial(plain_loop, with_keys(case, trial_key), use))
    before, after = (np.asarray(loop(rows, batches)) for rows in sides)
    np.testing.assert_allclose([*map(flat, pair[:2])], [before[-1], after[-1]], atol=1e-4)
    np.testing.assert_allclose(pair.distances, np.linalg.norm(before - after, axis=1), atol=1e-4)
    assert pair.distances[-1] > 1e-3


def factories():
    """All that optax and optax.contrib export which makes a gradient transformation."""
    for module in (optax, contrib):
        for name, thing in vars(module).items():
            if name.startswith("_") or not inspect.isfunction(thing):
                continue
            returns = str(inspect.signature(thing).return_annotation)
            unannotated = "_empty" in returns and "GradientTransformation" in inspect.getsource(
                thing
            )
            if "GradientTransformation" in returns or unannotated:
                yield name, thing


FACTORIES = dict(factories())
RATED = [
    name for name, f in FACTORIES.items() if "learning_rate" in inspect.signature(f).parameters
]
OPTIONS = {
    "dpsgd": {"l2_norm_clip": 0.4, "noise_multiplier": 0.5},
    "schedule_free": {"base_optimizer": SGD},
}
USES = {
    "dpsgd": Use(per_row=True),
    "lbfgs": Use(SEARCH),
    "sophia": Use(("obj_fn",)),
    **dict.fromkeys(["momo", "momo_adam", "polyak_sgd"], Use(("value",))),
    **dict.fromkeys(["schedule_free", "schedule_free_adamw", "schedule_free_sgd"], free()),
}
KEYED = {
    "dpsgd": lambda: {"key": trial_key()},
    "noisy_sgd": lambda: {"key": trial_key()},
    "sophia": lambda: {
        "hessian_diagonal_fn": contrib.hutchinson_estimator_diag_hessian(trial_key())
    },
}
ALIASES = ["polyak_sgd", *(name for name in RATED if name != "scale_by_rprop")]


def assert_fit_matches(fitted, reference, use, dtype=np.float32, **loop):
    rows, batches = rows_of(np.arange(N), dtype=dtype), np.tile(np.arange(N), (STEPS, 1))

    @jax.jit
    def both(rows):
        found = flat(traced_floats(fitted).fit(KEY, rows))
        return found, plain_loop(reference, use, rows, batches, **loop)[-1]

    found, expected = both(rows)
    assert found.dtype == dtype
    tolerance = 1e-4 if dtype == np.float32 else 1e-9
    np.testing.assert_allclose(found, expected, atol=tolerance, equal_nan=False)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ALIASES)
@pytest.mark.quick_cases(0)
def test_every_optimizer_of_optax_matches_a_plain_loop(name):
    factory, options = FACTORIES[name], OPTIONS.get(name, {})
    rate = {"learning_rate": 0.1} if name in RATED else {}
    reference = factory(**rate, **options, **KEYED.get(name, dict)())
    fitted = learner(factory, rate.get("learning_rate"), options)
    assert_fit_matches(fitted, reference, USES.get(name, Use()))
    learner(reference)  # built, it is not taken for one that ascends


@pytest.mark.slow
def test_no_transformation_of_optax_has_needs_that_are_not_met():
    """A new extra argument, or a new point to evaluate, fails here when optax adds it."""
    asked = set()
    for module in set(map(inspect.getmodule, FACTORIES.values())):
        for node in ast.walk(ast.parse(inspect.getsource(module))):
            if isinstance(node, ast.FunctionDef) and node.name.endswith(("update", "update_fn")):
                asked |= {argument.arg for argument in node.args.kwonlyargs}
    assert {"value", "grad_fn"} <= asked <= {*SEARCH, "obj_fn", "grad_fn"}
    points = [name for module in (optax, contrib) for name in dir(module) if "eval_" in name]
    assert points == ["schedule_free_eval_params"]
    assert {"adam", "dog", "dowg", "muon", "sophia"} <= set(ALIASES)


NUMBERS = {"eta": 0.1, "gamma": 0.5, "decay": 0.5, "step_size": 0.5, "clipping": 0.5}
NUMBERS |= dict.fromkeys(["max_delta", "threshold", "max_norm", "l2_norm_clip"], 0.3)
NUMBERS |= {"noise_multiplier": 0.5, "max_backtracking_steps": 3, "max_linesearch_steps": 3}
NUMBERS |= {"max_consecutive_errors": 2}
ARGUMENTS = NUMBERS | {
    **dict.fromkeys(["inner", "tx", "optimizer"], optax.trace(0.5)),
    "mask": {"w": True, "b": False},
    "freeze_mask": {"w": True, "b": False},
    "should_transform_fn": lambda step: step % 2 == 0,
    "step_size_fn": lambda step: 1 / (1 + step),
    "transforms": {"w": optax.trace(0.5), "b": CLIP},
    "param_labels": {"w": "w", "b": "b"},
    "f": lambda updates, params: updates,
    "measure_name": "norm",
    "measure": optax.tree.norm,
    "measures": {"norm": optax.tree.norm},
}
PART_USES = {
    "differentially_private_aggregate": Use(per_row=True),
    "hutchinson_estimator_diag_hessian": Use(("obj_fn",)),
    **dict.fromkeys(["reduce_on_plateau", "scale_by_polyak"], Use(("value",))),
    **dict.fromkeys(["scale_by_backtracking_linesearch", "scale_by_zoom_linesearch"], Use(SEARCH)),
}
REFUSED_PARTS = {
    "measure_with_ema": "not shaped like the parameters",
    "monitor": "optax.monitor",
    "scale_by_muon": "cannot take a step",  # it takes only matrices; muon sorts them out for it
}
IN_BUILT = {"chain", "named_chain", "lookahead", "mechanize", "sam", "inject_hyperparams"}
PARTS = sorted({*FACTORIES} - {*ALIASES, *IN_BUILT, "inject_stateful_hyperparams"})


@pytest.mark.slow
@pytest.mark.parametrize("name", PARTS)
def test_every_other_transformation_of_optax_matches_in_a_chain(name):
    parameters = inspect.signature(FACTORIES[name]).parameters
    given = ARGUMENTS | {"learning_rate": 0.1}
    arguments = {key: given[key] for key, each in parameters.items() if each.default is each.empty}
    use = PART_USES.get(name, Use())

    def chained(key):
        keys = dict.fromkeys({"key", "random_seed"} & {*parameters}, key)
        parts = FACTORIES[name](**arguments, **keys), SGD
        return optax.chain(*(parts[::-1] if use.extras == SEARCH else parts))

    fitted = learner(lambda learning_rate: chained(jax.random.key(0)), 1.0)
    refusal = REFUSED_PARTS.get(name)
    with pytest.raises(ValueError, match=refusal) if refusal else contextlib.nullcontext():
        assert_fit_matches(fitted, chained(trial_key()), use)


@pytest.mark.parametrize(
    "name", ["schedule-free in a chain", "dpsgd", "lbfgs", "sophia", "plateau"]
)
@pytest.mark.quick_cases(0)
def test_float64_keeps_its_digits(name):
    case, use = BUILT[name]
    with js.tracing.Scope("float64").entered():
        fitted = learner(with_keys(case, jax.random.key))
        assert_fit_matches(fitted, with_keys(case, trial_key), use, np.float64)


@pytest.mark.parametrize("name", ["dpsgd", "opaque sam", "backtracking"])
@pytest.mark.quick_cases(0)
def test_a_projection_follows_each_update(name):
    def onto_ball(params):
        shrink = jnp.minimum(1, 0.2 / jnp.linalg.norm(flat(params)))
        return jax.tree.map(lambda leaf: shrink * leaf, params)

    case, use = BUILT[name]
    fitted = learner(with_keys(case, jax.random.key), radius=0.2)
    assert_fit_matches(fitted, with_keys(case, trial_key), use, project=onto_ball)


def test_a_default_rate_is_used_and_claims_no_theorem():
    fitted = learner(contrib.schedule_free_sgd)
    assert_fit_matches(fitted, contrib.schedule_free_sgd(), free())
    assert fitted.declaration.dependence(js.Domain(), N).rates is None


class Unchanged(P.Perturbation):
    def edits(self, key, sample, fresh):
        return js.Edits(jnp.array([2]), sample.take(jnp.array([2])))

    def __str__(self):
        return "nothing changes"


class FirstWeight(M.Measure):
    def quantities(self, experiment):
        return {"weight": M.Quantity("the first weight")}

    def __call__(self, trial):
        return {"weight": trial.model[0]}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", [L.SGD, L.GD])
@pytest.mark.slow
def test_noise_is_new_in_each_trial_and_shared_by_a_pair(kind, dtype):
    def noise_alone(learning_rate):
        return optax.MultiSteps(optax.chain(optax.scale(1e-9), optax.add_noise(1.0, 0.0, 0)), 2)

    experiment = js.Experiment(kind(LOSS, 8, 1.0, optimizer=noise_alone), SPHERE, N, dtype=dtype)
    samples = js.run(experiment, [M.ParameterChange(Unchanged()), FirstWeight()], 400).samples
    assert samples.pop("weight").std() == pytest.approx(2, abs=0.3)  # four draws; 4 errors
    assert not any(each.any() for each in samples.values())


REFUSED = {
    "aggregate first": lambda: learner(optax.chain(CLIP, private())),
    "each row's gradient": lambda: learner(optax.MultiSteps(private(), 2)),
    "schedule_free keeps a second": lambda: learner(optax.chain(FREE, CLIP)),
    "Make schedule_free the outermost": lambda: learner(ahead(FREE)),
    "lookahead keeps a second": lambda: learner(optax.MultiSteps(ahead(), 2)),
    "sam keeps a second.*opaque_mode": lambda: learner(contrib.mechanize(sam())),
    "schedule_free takes.*Leave out radius": lambda: learner(FREE, radius=1.0),
    "lookahead takes.*projection": lambda: learner(ahead(), projection=js.projections.Box(0, 1)),
    "same noise": lambda: learner(contrib.sam(SGD, optax.noisy_sgd(0.1, key=0), opaque_mode=True)),
    "adadelta steps up": lambda: learner(optax.adadelta),
    "scale_by_rprop steps up": lambda: learner(optax.scale_by_rprop, 0.1),
    "optimizer steps up": lambda: learner(PLATEAU),
    "polyak_sgd takes no learning_rate.*max_learning_rate": lambda: learner(optax.polyak_sgd, 0.1),
    "learning_rate is missing": lambda: learner(optax.adam),
    "not among optimizer_options": lambda: learner(optax.sgd, None, {"learning_rate": 0.1}),
    "'b1'] must be a number, not '0.9'": lambda: learner(optax.adam, 0.1, {"b1": "0.9"}),
    "'b2'] must be a number, not None": lambda: learner(optax.adam, 0.1, {"b2": None}),
    "'momentum'] must be a number": lambda: learner(optax.sgd, 0.1, {"momentum": [0.9]}),
    "'nesterov'] must be true or false": lambda: learner(optax.adam, 0.1, {"nesterov": "false"}),
    "must be a whole number": lambda: learner(optax.lbfgs, None, {"memory_size": 2.5}),
    "adam cannot be built.*beta": lambda: learner(optax.adam, 0.1, {"beta": 0.9}),
    "optimizer_options must be a Mapping": lambda: learner(optax.adam, 0.1, [0.9]),
    "optimizer must be a function": lambda: learner("adam", 0.1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_misuse_is_refused_when_the_learner_is_built(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()


def on_plateau(learning_rate, factor):
    return optax.chain(optax.sgd(learning_rate), contrib.reduce_on_plateau(factor))


ROW_MEAN = optax.stateless_with_tree_map(lambda gradient, _: -gradient.mean(0))
REFUSED_LATER = {
    "'value'.*lookahead, sam": lambda: learner(ahead(optax.polyak_sgd())),
    "not shaped like the parameters": lambda: learner(ROW_MEAN),
    "not shaped like the model": lambda: learner(optax.flatten(FREE)),
    "cannot take a step": lambda: learner(optax.flatten(private())),
    "cannot start from this model": lambda: learner(optax.masked(SGD, {"other": True})),
    "functools.partial": lambda: learner(on_plateau, 0.1, {"factor": 0.5}),
    "Check optimizer_options: variant": lambda: learner(optax.polyak_sgd, None, {"variant": "x"}),
}


@pytest.mark.parametrize("message", REFUSED_LATER)
def test_a_misuse_that_needs_the_model_is_refused_before_anything_compiles(message):
    fitted = REFUSED_LATER[message]()
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: traced_floats(fitted).fit(KEY, rows_of(np.arange(N))))
