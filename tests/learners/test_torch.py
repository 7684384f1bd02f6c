"""`Torch` against plain PyTorch loops. They run in `scripts/matrix`, which installs PyTorch."""

import copy
import functools
import os
import random
import time

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

import jaxstab as js
from jaxstab.engine.cluster.connection import local_cluster
from jaxstab.identity import source
from jaxstab.identity.computation import cache_key

torch = pytest.importorskip("torch")
nn, F, Normal = torch.nn, torch.nn.functional, torch.distributions.Normal
D, L, M = js.distributions, js.learners, js.measures

_rng = np.random.default_rng(0)
X = _rng.normal(size=(40, 3))
REAL = X @ [1.0, -2.0, 0.5] + _rng.normal(size=40)
BINARY, THREE = (REAL > 0).astype(int), np.digitize(REAL, [-1, 1])


def here(build, train, **options):
    return L.Torch(build, train, processes=False, **options)


def fixed(width, *after, scale=0.3):
    """A module that draws nothing that matters, so that a plain loop can repeat the fit."""
    layer = nn.Linear(3, width)
    with torch.no_grad():
        layer.weight.copy_(scale * torch.arange(3.0 * width).reshape(width, 3).cos())
        layer.bias.zero_()
    return nn.Sequential(layer, *after)


def descent(loss, steps=5):
    def train(module, x, y):
        optimizer = torch.optim.SGD(module.parameters(), 0.1)
        for _ in range(steps):
            optimizer.zero_grad()
            loss(module(x), y).backward()
            optimizer.step()

    return train


def network():
    """A bias before the batch norm has only rounding for a gradient, which Adam magnifies."""
    hidden = nn.LazyLinear(8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3)
    return nn.Sequential(*hidden, nn.Linear(8, 2))


def everyday(module, x, y):
    """It draws from all three global generators."""
    torch.backends.cudnn.benchmark = False
    rows = torch.utils.data.TensorDataset(x, y)
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for batch, labels in torch.utils.data.DataLoader(rows, 10, shuffle=True):
        noise = 0.1 * random.random() + 0.1 * np.random.rand()  # noqa: NPY002
        optimizer.zero_grad()
        F.cross_entropy(module(batch + noise), labels).backward()
        optimizer.step()
    module.load_state_dict(copy.deepcopy(module.eval().state_dict()))
    module.train()


def predicted(learner, table, x=X):
    return np.asarray(js.fit(learner, table, seed=0).predict(x))


def outputs(learner, y, **options):
    """Of one fit on all the rows, at those rows."""
    experiment = js.Experiment(learner, D.Table(X, y, **options), 20)
    rows = js.Dataset(X.astype(np.float32), experiment.distribution.y).within(experiment.domain)
    return learner.outputs(learner.fit(jax.random.key(0), rows), rows)


def plain(build, train, y, x=X):
    module = build()
    x = torch.tensor(x, dtype=next(module.parameters()).dtype)
    train(module, x, y)
    return module.eval()(x).detach().double().numpy()


class Handwritten(nn.Module):
    def forward(self, z):
        return 1 / (1 + torch.exp(-z))


class Scaled(nn.Module):
    """Probabilities that a parameter could take out of [0, 1]."""

    def __init__(self):
        super().__init__()
        self.most = nn.Parameter(torch.tensor(0.9), requires_grad=False)

    def forward(self, z):
        return self.most * z.sigmoid()


def asserting(z, y):
    assert z.shape == y.shape
    return F.mse_loss(z, y)


def idle(module, x, y):
    pass


def softmax(z):
    return special.softmax(z, 1)


def margin(z, y):
    return F.relu(1 - y * z[:, 0]).mean()


LONG, FLOAT, COLUMN = torch.tensor, torch.Tensor, lambda y: torch.Tensor(y[:, None])
BCE, CE = F.binary_cross_entropy_with_logits, F.cross_entropy
CASES = {
    "one logit": ((1,), BCE, BINARY, COLUMN, special.expit),
    "squeezed": ((1,), lambda z, y: BCE(z.squeeze(), y), BINARY, FLOAT, special.expit),
    "two logits": ((2,), CE, BINARY, LONG, lambda z: softmax(z)[:, 1]),
    "three logits": ((3,), CE, THREE, LONG, softmax),
    "sigmoid": ((1, nn.Sigmoid()), F.binary_cross_entropy, BINARY, COLUMN, np.asarray),
    "handwritten": ((1, Handwritten()), F.mse_loss, BINARY, COLUMN, np.asarray),
    "log-sigmoid": ((1, nn.LogSigmoid()), lambda z, y: -(z * y).mean(), BINARY, COLUMN, np.exp),
    "softmax": ((3, nn.Softmax(1)), lambda p, y: F.nll_loss(p.log(), y), THREE, LONG, np.asarray),
    "log-softmax": ((3, nn.LogSoftmax(1)), F.nll_loss, THREE, LONG, np.exp),
    "regression": ((1,), F.mse_loss, REAL, COLUMN, np.asarray),
    "by hand": ((1,), lambda z, y: ((y - z) ** 2).mean(), REAL, COLUMN, np.asarray),
    "unsqueezed": ((1,), lambda z, y: F.l1_loss(z, y.unsqueeze(1)), REAL, FLOAT, np.asarray),
    "normal": ((1,), lambda z, y: -Normal(z, 1).log_prob(y).mean(), REAL, COLUMN, np.asarray),
    "where": ((1,), lambda z, y: torch.where(y > 0, -z, z).mean(), BINARY, COLUMN, special.expit),
    "distance": ((1,), torch.dist, REAL, COLUMN, np.asarray),
    "chunk": ((1,), lambda z, y: F.mse_loss(z.chunk(1, 1)[0], y), REAL, COLUMN, np.asarray),
    "asserted": ((1,), asserting, REAL, COLUMN, np.asarray),
    "learnt scale": ((1, Scaled()), F.binary_cross_entropy, BINARY, COLUMN, np.asarray),
    "vectors": ((3,), F.mse_loss, X[::-1].copy(), FLOAT, np.asarray),
}


@pytest.mark.parametrize("name", CASES)
def test_predictions_are_those_of_a_plain_loop(name):
    layers, loss, y, tensor, link = CASES[name]
    build, train = functools.partial(fixed, *layers), descent(loss)
    expected = link(plain(build, train, tensor(y))).squeeze()
    np.testing.assert_allclose(outputs(here(build, train), y).prediction, expected, atol=2e-6)


def test_logits_that_lie_between_0_and_1_are_not_taken_for_probabilities():
    def build():
        module = fixed(1, scale=0.01)
        nn.init.constant_(module[0].bias, 0.5)
        return module

    train = descent(BCE, steps=1)
    logits = plain(build, train, COLUMN(BINARY))[:, 0]
    assert 0 < logits.min() < logits.max() < 1
    np.testing.assert_allclose(outputs(here(build, train), BINARY).score, logits, atol=1e-6)


@pytest.mark.parametrize(("width", "link"), [(1, nn.Sigmoid()), (3, nn.Softmax(1))])
def test_scores_are_kept_where_probabilities_have_rounded(width, link):
    logits = plain(lambda: fixed(width, scale=100), idle, None).squeeze()
    learner = here(lambda: fixed(width, link, scale=100), idle)
    assert np.abs(logits).max() > 110
    np.testing.assert_allclose(outputs(learner, THREE if width == 3 else BINARY).score, logits)


def test_labels_of_minus_1_and_1_reach_a_margin_loss_but_not_a_log_loss():
    build, signs = functools.partial(fixed, 1), 2 * BINARY - 1
    for loss, y in (margin, FLOAT(signs)), (BCE, COLUMN(BINARY)):
        found = outputs(here(build, descent(loss)), signs, classes=2).score
        np.testing.assert_allclose(found, plain(build, descent(loss), y)[:, 0], atol=1e-6)


def by_rows(loss):
    """The second class comes first, so the first step sees no other. It draws from `random`."""

    def train(module, x, y):
        for row in y.flatten().argsort(descending=True, stable=True).split(1):
            descent(loss, steps=1)(module, x[row], y[row])
            module.drawn = random.random()

    return train


@pytest.mark.parametrize(
    ("width", "loss", "y", "given"),
    [
        (1, BCE, 2 * BINARY - 1, COLUMN(BINARY)),
        (2, CE, 2 * BINARY - 1, LONG(BINARY)),
        (1, lambda z, y: BCE(z, y - 1), BINARY + 1, COLUMN(BINARY + 1)),
    ],
)
def test_the_coding_of_labels_does_not_depend_on_the_first_batch(width, loss, y, given):
    build = functools.partial(fixed, width)
    logits = plain(build, by_rows(loss), given)
    found = outputs(here(build, by_rows(loss)), y, classes=2).score
    np.testing.assert_allclose(found, (np.diff(logits) if width == 2 else logits)[:, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("width", "loss", "y", "options"),
    [
        (1, lambda z, y: BCE(z, (y == 8).float()), 3 + 5 * BINARY, {}),
        (2, lambda z, y: CE(z, (y > 1).long()), 1 + BINARY, {}),
        (1, lambda z, y: BCE(z, 0.1 + 0.8 * (y == 4)), 2 + 2 * BINARY, {}),
        (2, lambda z, y: CE(z, F.one_hot((y == 8).long(), 2).float()), 3 + 5 * BINARY, {}),
        (1, lambda z, y: margin(z, 2 * y - 3), 1 + BINARY, {}),
        (1, lambda z, y: F.mse_loss(z, y - 1), 1 + BINARY, {"logits": False}),
        (3, lambda z, y: CE(z, (y > 3).long() + (y > 5)), np.array([3, 5, 8])[THREE], {}),
    ],
)
def test_a_loop_that_codes_the_labels_itself_is_refused(width, loss, y, options):
    table = D.Table(X, y, classes=max(width, 2))
    with pytest.raises(ValueError, match="codes the labels itself"):
        predicted(here(lambda: fixed(width), descent(loss), **options), table)


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, y: BCE(z, 0.1 + 0.8 * y),
        lambda z, y: margin(z, 2 * y[:, 0] - 1),
        lambda z, y: BCE(z[:1], y[:1]),
    ],
)
def test_a_loop_for_classes_0_and_1_takes_any_labels(loss):
    expected = plain(lambda: fixed(1), descent(loss), COLUMN(BINARY))[:, 0]
    found = outputs(here(lambda: fixed(1), descent(loss)), 1 + BINARY, classes=2).score
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("coded", "y"), [(lambda y: 2 - y, 1 + BINARY), (lambda y: (y == -1).float(), 2 * BINARY - 1)]
)
def test_a_loop_that_swaps_the_classes_is_refused(coded, y):
    learner = here(lambda: fixed(1), descent(lambda z, y: BCE(z, coded(y))))
    with pytest.raises(ValueError, match="that of the second class"):
        predicted(learner, D.Table(X, y, classes=2))


def preparing(change):
    def train(module, x, y):
        for _ in range(20):
            descent(F.mse_loss, steps=1)(module, *change(x, y))

    return train


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("x", lambda x, y: ((x - x.mean(0)) / x.std(0), y)),
        ("x", lambda x, y: (x / 255, y)),
        ("y", lambda x, y: (x, (y - y.mean()) / y.std())),
    ],
)
def test_a_loop_that_rescales_its_rows_is_refused(name, change):
    with pytest.raises(ValueError, match=f"train rescales {name}"):
        predicted(here(lambda: fixed(1), preparing(change)), (X, REAL))


COUNTS = np.round(np.exp(REAL / 2)) / 2  # with zeros, which log1p leaves as they are


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (lambda z, y: (z - (y - y.mean()) / y.std()).square().mean(), 50 + REAL),
        (lambda z, y: (y.log() - z).abs().mean(), 50 + REAL),
        (lambda z, y: F.mse_loss(z, y.log1p()), COUNTS),
        (lambda z, y: F.mse_loss(z, (y - y.mean(0)) / y.std(0)), 50 + X),
    ],
)
def test_rescaled_labels_are_found_under_any_loss_and_in_any_shape(loss, y):
    with pytest.raises(ValueError, match="train rescales y"):
        predicted(here(lambda: fixed(y[0].size), descent(loss)), (X, y))


@pytest.mark.parametrize("noise", [0, 0.01])
def test_rescaled_rows_are_found_in_a_short_loop_and_under_noise(noise):
    def train(module, x, y):
        descent(F.mse_loss)(module, x / 255 + noise * torch.randn_like(x), y)

    with pytest.raises(ValueError, match="train rescales x"):
        predicted(here(lambda: fixed(1), train), (120 + 30 * X, REAL))


@pytest.mark.parametrize("coin", [lambda: torch.rand(()), random.random, np.random.rand])
def test_a_short_loop_may_augment_all_its_steps_alike(coin):
    def train(module, x, y):
        descent(F.mse_loss, steps=2)(module, x.flip(1) if coin() < 0.5 else x, y)

    for seed in range(4):
        js.fit(here(lambda: fixed(1), train), (X, REAL), seed=seed)


def test_a_loop_may_try_its_module_on_a_blank_row():
    def train(module, x, y):
        module(torch.zeros(1, 3))
        descent(F.mse_loss)(module[0], x, y)

    expected = plain(lambda: fixed(1), train, COLUMN(REAL))[:, 0]
    np.testing.assert_allclose(predicted(here(lambda: fixed(1), train), (X, REAL)), expected, 1e-5)


@pytest.mark.parametrize(
    ("name", "loss", "y"),
    [
        ("exp", nn.PoissonNLLLoss(), COUNTS),
        ("exp", lambda z, y: (z.exp() - y * z).mean(), COUNTS),
        ("sigmoid", lambda z, y: F.mse_loss(z.sigmoid(), y), special.expit(REAL)),
    ],
)
def test_a_link_that_only_the_loop_applies_is_refused(name, loss, y):
    with pytest.raises(ValueError, match=f"train fits {name} of the module's outputs"):
        predicted(here(lambda: fixed(1), descent(loss, 20)), (X, y))


class Rate(nn.Sequential):
    def forward(self, x):
        z = super().forward(x)
        return z if self.training else z.exp()


@pytest.mark.parametrize(
    ("build", "loss"),
    [
        (lambda: Rate(*fixed(1)), nn.PoissonNLLLoss()),
        (lambda: fixed(1, nn.Softplus()), nn.PoissonNLLLoss(log_input=False)),
        (lambda: fixed(1), lambda z, y: (z - y.clamp(max=3)).abs().mean()),
    ],
)
def test_a_module_may_apply_its_own_link(build, loss):
    expected = plain(build, train := descent(loss, 20), COLUMN(COUNTS))[:, 0]
    np.testing.assert_allclose(predicted(here(build, train), (X, COUNTS)), expected, 1e-5)


@pytest.mark.parametrize("scales_y", [False, True])
@pytest.mark.parametrize("x", [X, X * [1, 30, 0.1] + 5], ids=["standard", "uneven"])
def test_a_loop_may_fold_its_scaling_into_the_weights(x, scales_y):
    def train(module, x, y):
        centre, spread, layer = x.mean(0), x.std(0), module[0]
        level, size = (y.mean(), y.std()) if scales_y else (0, 1)
        descent(F.mse_loss, steps=100)(module, (x - centre) / spread, (y - level) / size)
        with torch.no_grad():
            layer.weight.mul_(size / spread)
            layer.bias.mul_(size).add_(level - layer.weight @ centre)
            module(x)

    design = np.c_[x, np.ones(len(x))]
    expected = design @ np.linalg.lstsq(design, REAL)[0]
    found = predicted(here(lambda: fixed(1), train), (x, REAL), x)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda x, y: (x + 0.1 * torch.randn(()), y + 0.1 * torch.randn(())),
        lambda x, y: (x.flip(1) if torch.rand(()) < 0.5 else x, y),
        lambda x, y: (x, x[:, :1]),
        lambda x, y: (x.bfloat16().float(), y.bfloat16().float()),
    ],
)
def test_a_loop_may_augment_its_rows(change):
    assert np.isfinite(predicted(here(lambda: fixed(1), preparing(change)), (X, REAL))).all()


class Unscaling(nn.Sequential):
    mean, deviation = 0.0, 1.0

    def forward(self, x):
        z = super().forward(x)
        return z if self.training else self.mean + self.deviation * z


def test_a_module_may_undo_the_scaling_of_its_labels():
    def train(module, x, y):
        module.mean, module.deviation = y.mean(), y.std()
        descent(F.mse_loss)(module, x, (y - module.mean) / module.deviation)

    def build():
        return Unscaling(*fixed(1))

    expected = plain(build, train, COLUMN(50 + REAL))[:, 0]
    np.testing.assert_allclose(predicted(here(build, train), (X, 50 + REAL)), expected, 1e-5)


def test_a_label_that_is_flipped_at_random_swaps_no_classes():
    def train(module, x, y):
        flips = np.random.default_rng(3).random(len(y)) < 0.1  # the first is one
        for row, flip in enumerate(flips):
            label = 1 - y[row, None] if flip else y[row, None]
            descent(BCE, steps=1)(module, x[row, None], label)

    expected = special.expit(plain(lambda: fixed(1), train, COLUMN(BINARY))[:, 0])
    found = predicted(here(lambda: fixed(1), train), (X, BINARY))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_loop_with_mixup_smoothing_and_a_validation_split_is_sound():
    def train(module, x, y):
        for _ in range(20):
            share, other = torch.rand(()), torch.randperm(30)
            z = module(share * x[:30] + (1 - share) * x[other])
            losses = (CE(z, each, label_smoothing=0.1) for each in (y[:30], y[other]))
            (share * next(losses) + (1 - share) * next(losses)).backward()
            with torch.no_grad():
                CE(module(x[30:]), y[30:])

    table = D.Table(X, 1 + BINARY, classes=2)
    expected = softmax(plain(lambda: fixed(2), idle, None))[:, 1]
    np.testing.assert_allclose(predicted(here(lambda: fixed(2), train), table), expected, 1e-5)


def test_a_loop_that_is_started_again_draws_as_at_first():
    def drawn(y):
        learner = here(lambda: fixed(1), by_rows(BCE), summary=lambda module: module.drawn)
        experiment = js.Experiment(learner, D.Table(X, y, classes=2), 20)
        rows = js.Dataset(X.astype(np.float32), experiment.distribution.y).within(experiment.domain)
        model = learner.fit(jax.random.key(0), rows)
        return learner.declaration.summary(model).parameters

    assert drawn(BINARY) == drawn(2 * BINARY - 1)


def test_outputs_that_are_taken_as_they_are_are_fitted_to_0_and_1():
    learner = here(lambda: fixed(1), descent(F.mse_loss), logits=False)
    expected = plain(learner.build, learner.train, COLUMN(BINARY))[:, 0]
    found = outputs(learner, 2 * BINARY - 1, classes=2).prediction
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(("loss", "y"), [(F.mse_loss, REAL), (BCE, BINARY)])
def test_labels_may_first_be_used_after_pretraining(loss, y):
    def train(module, x, y):
        descent(lambda z, _: F.mse_loss(z.expand(-1, 3), x))(module, x, y)
        descent(loss)(module, x, y)

    found = outputs(here(lambda: fixed(1), train), y)
    expected = plain(lambda: fixed(1), train, COLUMN(y))[:, 0]
    np.testing.assert_allclose(found.score if loss is BCE else found[0], expected, atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["compiled", "functional"])
def test_a_loop_that_cannot_be_followed_is_refused_if_it_broadcasts(kind):
    def train(module, x, y, shaped):
        def loss(z, y):
            return ((shaped(z) - y) ** 2).mean()

        if kind == "compiled":
            descent(loss)(torch.compile(module, backend="eager"), x, y)
            return
        own = dict(module.named_parameters())
        grads = torch.func.grad(lambda p: loss(torch.func.functional_call(module, p, x), y))(own)
        for name, each in own.items():
            each.data -= 0.1 * grads[name].detach()

    build, squeezing = functools.partial(fixed, 1), functools.partial(train, shaped=torch.squeeze)
    expected = plain(build, squeezing, FLOAT(REAL))[:, 0]
    np.testing.assert_allclose(predicted(here(build, squeezing), (X, REAL)), expected, atol=2e-6)
    with pytest.raises(ValueError, match="view_as"):
        predicted(here(build, functools.partial(train, shaped=torch.clone)), (X, REAL))


@pytest.mark.filterwarnings("ignore:Using a target size")
def test_no_form_of_the_labels_hides_a_wrong_number_of_outputs():
    for loss in CE, lambda z, y: CE(z.squeeze(), y):
        with pytest.raises(ValueError, match="an output for each class"):
            predicted(here(lambda: fixed(1), descent(loss)), (X, BINARY))
    with pytest.raises(ValueError, match="would broadcast"):
        predicted(here(lambda: fixed(2), descent(F.mse_loss)), (X, BINARY))


def test_what_outputs_are_does_not_depend_on_the_rows_to_predict():
    class Padded(nn.Module):
        def forward(self, z):
            return z.sigmoid() + 1e-6

    class Stored(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("slopes", torch.ones(3))

        def forward(self, x):
            return x @ self.slopes

    rows = np.array([[100.0, 0, 0], [-100, 0, 0]])
    found = predicted(here(lambda: fixed(1, Padded()), idle), (X, BINARY), rows)
    np.testing.assert_allclose(found, [1, 0], atol=1e-5)
    for build, row in (lambda: nn.Linear(3, 1, bias=False), 0.0), (Stored, 0.1), (Stored, -0.1):
        found = predicted(here(build, idle), (X, BINARY), np.full((1, 3), row))
        np.testing.assert_allclose(found, special.expit(3 * row), atol=1e-6)


def test_an_output_for_each_value_makes_whole_labels_classes():
    learner = here(lambda: fixed(3), descent(CE))
    expected = softmax(plain(learner.build, learner.train, LONG(THREE)))
    np.testing.assert_allclose(predicted(learner, (X, THREE + 1)), expected, atol=1e-6)
    counting = here(lambda: fixed(1), descent(F.mse_loss))
    assert (
        js.Experiment(counting, D.Table(X, THREE), 20, js.losses.Squared()).domain.classes is None
    )


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("kind", ["eager", "scripted", "traced"])
def test_a_regression_on_classes_is_refused_or_measured_as_it_is(kind):
    if kind != "eager" and not hasattr(torch.jit, "script"):
        pytest.skip("this PyTorch has no TorchScript")

    def build():
        if kind == "traced":
            return torch.jit.trace(fixed(1), torch.ones(2, 3))
        return torch.jit.script(fixed(1)) if kind == "scripted" else fixed(1)

    train = descent(F.mse_loss)
    with pytest.raises(ValueError, match="logits=False"):
        predicted(here(build, train), (X, BINARY))
    found = predicted(here(build, train, logits=False), (X, BINARY))
    np.testing.assert_allclose(found, plain(build, train, COLUMN(BINARY))[:, 0], atol=1e-6)


@pytest.mark.parametrize("loss", [F.mse_loss, F.binary_cross_entropy])
def test_outputs_that_the_loop_clamps_are_no_logits(loss):
    train = descent(lambda z, y: loss(z.squeeze(1).clamp(0.01, 0.99), y))
    with pytest.raises(ValueError, match="logits=False"):
        predicted(here(lambda: fixed(1), train), (X, BINARY))


def test_logits_that_the_loop_clamps_are_logits():
    train = descent(lambda z, y: BCE(z.clamp(-1, 1), y))
    expected = special.expit(plain(lambda: fixed(1), train, COLUMN(BINARY))[:, 0])
    found = predicted(here(lambda: fixed(1), train), (X, BINARY))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_regression_on_classes_is_found_in_a_loop_that_cannot_be_followed():
    def learner(loss):
        def train(module, x, y):
            bare = type("Bare", (), {"parameters": module.parameters, "__call__": module.forward})
            descent(lambda z, y: loss(z, y.view_as(z)))(bare(), x, y)

        return here(lambda: fixed(1)[0], train)

    with pytest.raises(ValueError, match="logits=False"):
        predicted(learner(F.mse_loss), (X, BINARY))
    brier = learner(lambda z, y: F.mse_loss(z.sigmoid(), y))
    expected = special.expit(plain(brier.build, brier.train, COLUMN(BINARY))[:, 0])
    np.testing.assert_allclose(predicted(brier, (X, BINARY)), expected, atol=1e-6)


def test_a_loop_that_calls_forward_does_not_broadcast_either():
    def train(module, x, y):
        descent(F.mse_loss)(
            type("Bare", (), {"parameters": module.parameters, "__call__": module.forward})(), x, y
        )

    expected = plain(lambda: fixed(1), descent(F.mse_loss), COLUMN(REAL))[:, 0]
    found = outputs(here(lambda: fixed(1), train), REAL).prediction
    np.testing.assert_allclose(found, expected, atol=2e-6)


def test_a_functional_loop_and_a_returned_copy():
    def train(module, x, y):
        def loss(parameters, row, label):
            return CE(torch.func.functional_call(module, parameters, row[None]), label[None])

        best, own = copy.deepcopy(module), dict(module.named_parameters())
        gradients = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))(own, x, y)
        for name, each in best.named_parameters():
            each.data -= 0.1 * gradients[name].mean(0).detach()
        return best

    expected = softmax(plain(lambda: fixed(3), descent(CE, steps=1), LONG(THREE)))
    found = outputs(here(lambda: fixed(3), train), THREE).prediction
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("form", [pd.DataFrame, sparse.csr_matrix, np.float32])
def test_rows_are_cast_to_the_dtype_of_the_module(form):
    learner = here(lambda: fixed(1).double(), descent(F.mse_loss))
    expected = plain(learner.build, learner.train, torch.tensor(REAL[:, None]))[:, 0]
    np.testing.assert_allclose(predicted(learner, (form(X), REAL), form(X)), expected, atol=1e-6)


@pytest.mark.parametrize("classes_second", [False, True])
def test_tokens_stay_integers_and_classes_are_found_on_either_axis(classes_second):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding.from_pretrained(torch.arange(15.0).reshape(5, 3).cos(), False)

        def forward(self, x):
            return self.table(x).transpose(1, 2) if classes_second else self.table(x)

    tokens = np.random.default_rng(0).integers(5, size=(40, 3))
    train = descent(CE if classes_second else lambda z, y: CE(z.transpose(1, 2), y))
    train(module := Tagger(), LONG(tokens), LONG(tokens % 3))
    expected = module.table(LONG(tokens)).softmax(-1).detach()
    found = predicted(here(Tagger, train), D.Table(tokens, tokens % 3, classes=3), tokens)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_weights_are_used_or_refused():
    weights = np.linspace(0.5, 1.5, 40)

    def weighted(module, x, y, weights):
        descent(lambda z, y: (weights * (z - y) ** 2).mean())(module, x, y)

    build, table = functools.partial(fixed, 1), D.Table(X, REAL, weights=weights)
    for rows, given in (table, weights), ((X, REAL), np.ones(40)):
        expected = plain(build, functools.partial(weighted, weights=COLUMN(given)), COLUMN(REAL))
        np.testing.assert_allclose(
            predicted(here(build, weighted), rows), expected[:, 0], atol=2e-6
        )
    with pytest.raises(ValueError, match="weights"):
        predicted(here(build, descent(F.mse_loss)), table)


def test_a_pair_shares_every_draw():
    """The loop reads no label, so a flipped one can change the fit only through its draws."""

    def blind(module, x, y):
        everyday(module, x, (x[:, 0] > 0).long())

    flip = js.perturbations.FlipLabel()
    measures = M.Stability(8, perturbation=flip), M.ParameterChange(flip), M.Gap(8)
    experiment = js.Experiment(L.Torch(network, blind), D.GaussianClasses(3), 40)
    # With `Gap`, one fit of a pair predicts more rows at once, which PyTorch may round otherwise.
    assert not js.run(experiment, measures[:2], 6).samples["prediction_change"].any()
    samples = js.run(experiment, measures, 6).samples
    assert not samples["parameter_change"].any()
    again = js.run(js.Experiment(here(network, blind), D.GaussianClasses(3), 40), measures, 6)
    for name, values in samples.items():
        np.testing.assert_allclose(again.samples[name], values, atol=1e-5)


def test_each_global_generator_follows_the_seed():
    def drawing(module, x, y):
        module.draws = [torch.rand(()), random.random(), np.random.rand()]  # noqa: NPY002

    def build():
        return fixed(1)

    def predicting(place):
        def train(module, x, y):
            drawing(module, x, y)
            nn.init.constant_(module[0].bias, float(module.draws[place]))

        return [js.fit(here(build, train), (X, REAL), seed=s).predict(X[:1])[0] for s in (0, 0, 1)]

    for place in range(3):
        first, again, other = predicting(place)
        assert first == again != other


def test_parameters_are_compared_apart_from_buffers():
    def build():
        module = fixed(1)
        module.register_buffer("mean", torch.zeros(()))
        module.register_buffer("mask", torch.tensor([0, -torch.inf]))
        module.register_buffer("places", torch.arange(4))
        return module

    def train(module, x, y, moves):
        module.mean.copy_(y.mean())
        nn.init.constant_(module[0].bias, moves * float(y.mean()))

    measures = M.ParameterChange(js.perturbations.FlipLabel()), M.Replicability()
    for moves in 0, 1:
        learner = here(build, functools.partial(train, moves=moves))
        result = js.run(js.Experiment(learner, D.GaussianClasses(3), 64), measures, 8)
        assert result.samples["parameter_change"].tolist() == [moves / 64] * 8
        assert result["replicability"].value < 1


def test_the_users_process_is_left_as_it_was():
    def train(module, x, y):
        torch.set_num_threads(3)
        everyday(module, x, y)

    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1:3]  # noqa: NPY002
        return repr((generators[0], [*generators[1][0]], generators[1][1], random.getstate()))

    before, threads = state(), torch.get_num_threads()
    with torch.no_grad():
        predicted(here(network, train), (X, BINARY))
        js.Experiment(here(lambda: nn.Linear(3, 3), train), D.Table(X, THREE), 20)
    assert (state(), torch.get_num_threads()) == (before, threads)


def test_workers_take_the_default_dtype():
    def train(module, x, y):
        assert x.dtype == y.dtype == torch.float64

    torch.set_default_dtype(torch.float64)
    try:
        assert np.isfinite(predicted(L.Torch(lambda: fixed(1), train), (X, REAL))).all()
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_second_run_is_not_traced_again_unless_the_default_dtype_has_changed():
    learner = here(network, everyday)
    key = cache_key(learner)
    assert key.proves_trace
    assert key == cache_key(here(network, everyday)) != cache_key(here(network, idle))
    assert not cache_key((learner, everyday)).proves_trace
    torch.set_default_dtype(torch.float64)
    try:
        assert cache_key(learner) != key
    finally:
        torch.set_default_dtype(torch.float32)


def test_state_that_outlives_a_fit_is_refused():
    module, generator = fixed(2), torch.Generator()

    def shuffling(module, x, y):
        rows = torch.randperm(len(x), generator=generator)[:5]
        descent(CE)(module, x[rows], y[rows])

    with pytest.raises(ValueError, match="one module twice"):
        predicted(here(lambda: module, descent(CE)), (X, BINARY))
    with pytest.raises(ValueError, match="any generator inside train"):
        predicted(here(lambda: fixed(2), shuffling), (X, BINARY))


def test_a_seed_of_the_users_own_is_noted():
    def build():
        torch.manual_seed(0)
        return nn.Linear(3, 2)

    experiment = js.Experiment(here(build, descent(CE)), D.GaussianClasses(3), 20)
    with pytest.warns(UserWarning, match="sets PyTorch's seed"):
        js.run(experiment, M.Gap(8), 2)


def test_bad_input_names_the_fix():
    train = descent(CE)
    for model in nn.Linear(3, 1), nn.Linear, lambda: fixed(1), lambda key: fixed(1):
        with pytest.raises(ValueError, match=r"Torch\(build, train\)"):
            L.SGD(js.losses.Squared(), 5, 0.1, model=model)
    with pytest.raises(ValueError, match=r"copy\.deepcopy\(module\)"):
        L.Torch(nn.Linear(3, 1), train)
    with pytest.raises(ValueError, match=r"called as train\(module, x, y\)"):
        L.Torch(network, lambda module, loader: None)
    with pytest.raises(ValueError, match="one for each class"):
        predicted(here(lambda: fixed(5), train), (X, BINARY))
    with pytest.raises(ValueError, match="classes="):
        predicted(here(lambda: fixed(1), descent(BCE)), (X, special.expit(REAL)))


def test_a_tensor_is_known_by_its_numbers():
    def reading(module):
        return source.read(lambda: copy.deepcopy(module))

    one, same, other = fixed(2), fixed(2), fixed(2, scale=0.4)
    assert reading(one).digest == reading(same).digest != reading(other).digest
    assert reading(one).outside is source.read(everyday).outside is None
    assert source.read(lambda: torch.load("weights.pt")).outside == "load"


def test_tied_layers_are_not_taken_for_equal_ones():
    layer = fixed(3)
    tied, apart = nn.Sequential(layer, layer), nn.Sequential(layer, copy.deepcopy(layer))
    assert source.read(tied).digest != source.read(apart).digest
    assert source.read(tied).digest == source.read(copy.deepcopy(tied)).digest


def test_a_stored_sweep_resumes_until_the_loop_changes(tmp_path):
    def swept(steps):
        def experiment(n):
            return js.Experiment(
                here(lambda: fixed(2), descent(CE, steps)), D.GaussianClasses(3), n
            )

        frame = js.sweep(experiment, M.Gap(8), {"n": [20]}, 4, out=tmp_path)
        return frame["value"].tolist(), sorted(tmp_path.rglob("*.parquet"))

    first = swept(1)
    assert swept(1) == first
    assert swept(2)[0] != first[0]


def test_refits_and_distinguish():
    learner = here(network, everyday)
    assert js.refit(learner, (X, BINARY), trials=6).optimism("auc").expected.value > 0
    flipped = np.r_[1 - BINARY[:1], BINARY[1:]]
    fixed_start = here(lambda: fixed(2), descent(CE, steps=1))
    assert js.distinguish(fixed_start, (X, BINARY), (X, flipped), trials=200)["auc"].value == 1


@pytest.mark.slow
def test_a_time_limit_spares_imports_and_stops_a_hang():
    def train(module, x, y):
        torch.optim.SGD(module.parameters())
        time.sleep(60 * (len(x) < 40))

    learner = L.Torch(lambda: fixed(2), train, time_limit=0.5)
    assert np.isfinite(predicted(learner, (X, BINARY))).all()
    with pytest.raises(ValueError, match="time_limit"):
        predicted(learner, (X[:20], BINARY[:20]))


@pytest.mark.slow
def test_a_crash_fails_its_trial_alone_and_is_shown():
    def run(fails):
        def train(module, x, y):
            if y[:2].all():
                fails()
            descent(CE)(module, x, y)

        experiment = js.Experiment(L.Torch(lambda: fixed(2), train), D.GaussianClasses(3), 20)
        return js.run(experiment, M.Gap(8), 6)

    whole = run(lambda: None)
    crashes = np.array([bool(whole.replay(each).sample.y[:2].all()) for each in range(6)])
    assert 0 < crashes.sum() < 6
    with pytest.warns(Warning, match="crashed"):
        result = run(lambda: os._exit(3))
    expected = np.where(crashes, np.nan, whole.samples["risk"])
    np.testing.assert_array_equal(result.samples["risk"], expected)
    assert result["risk"].failed == crashes.sum()
    assert result["risk"].value == pytest.approx(np.nanmean(expected))
    assert f"{crashes.sum()} of 6 trials failed" in str(result)
    assert "status 3" in " ".join(str(result).split())


@pytest.mark.slow
def test_a_data_loader_may_have_workers_of_its_own():
    def train(module, x, y, count=1):
        rows = torch.utils.data.TensorDataset(x, y)
        for batch in torch.utils.data.DataLoader(rows, 10, num_workers=count):
            descent(CE, steps=1)(module, *batch)

    expected = softmax(plain(lambda: fixed(3), functools.partial(train, count=0), LONG(THREE)))
    found = predicted(L.Torch(lambda: fixed(3), train), (X, THREE))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.slow
def test_dask_gives_the_same_trials():
    distributed = pytest.importorskip("distributed")
    learner, rows = L.Torch(network, everyday), (X, BINARY)
    with local_cluster(1) as workers, distributed.Client(workers, set_as_default=False) as client:
        remote = js.refit(learner, rows, trials=4, client=client)
    np.testing.assert_array_equal(remote.predictions, js.refit(learner, rows, trials=4).predictions)
