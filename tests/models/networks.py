"""One network with batch normalisation and dropout in each framework, with its textbook loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from flax import linen

from tests.libraries import flax_nnx

WIDTH, CLASSES = 4, 3


class Framework(NamedTuple):
    """`loop(key, batches, optimizer, frozen)` gives the parameters, the state and a predictor."""

    model: Any
    loop: Callable


def cross_entropy(scores, y):
    return optax.softmax_cross_entropy_with_integer_labels(scores, y).mean()


def init_key(key):
    return jax.random.fold_in(key, 0)


def step_key(key, step):
    return jax.random.fold_in(jax.random.fold_in(key, 2), step)


class LinenBody(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.Dense(WIDTH, use_bias=False)(x)
        x = linen.BatchNorm(use_running_average=not train, momentum=0.8)(x)
        return linen.Dropout(0.25, deterministic=not train)(jnp.tanh(x))


class LinenNet(linen.Module):
    @linen.compact
    def __call__(self, x, train, body_trains=True):
        x = LinenBody(name="body")(x, train and body_trains)
        x = linen.BatchNorm(momentum=0.8, name="norm")(x, use_running_average=not train)
        return linen.Dense(CLASSES, name="head")(x)


def in_linen():
    def loop(key, batches, optimizer, frozen):
        net = LinenNet()
        variables = net.init(init_key(key), batches[0][0], train=False)
        params, stats = variables["params"], variables["batch_stats"]
        fixed = {"body": params.pop("body")} if frozen else {}

        @jax.jit
        def step(params, stats, moments, x, y, key):
            def loss(params):
                scores, new = net.apply(
                    {"params": params | fixed, "batch_stats": stats},
                    *(x, True, not frozen),
                    rngs={"dropout": key},
                    mutable=["batch_stats"],
                )
                return cross_entropy(scores, y), new["batch_stats"]

            gradient, stats = jax.grad(loss, has_aux=True)(params)
            updates, moments = optimizer.update(gradient, moments, params)
            return optax.apply_updates(params, updates), stats, moments

        moments = optimizer.init(params)
        for t, (x, y) in enumerate(batches):
            params, stats, moments = step(params, stats, moments, x, y, step_key(key, t))
        variables = {"params": params | fixed, "batch_stats": stats}
        return params | fixed, stats, lambda x: net.apply(variables, x, False)

    return Framework(LinenNet(), loop)


def in_nnx():
    nnx = flax_nnx()

    class Body(nnx.Module):
        def __init__(self, rngs):
            self.dense = nnx.Linear(3, WIDTH, use_bias=False, rngs=rngs)
            self.norm, self.drop = nnx.BatchNorm(WIDTH, momentum=0.8, rngs=rngs), nnx.Dropout(0.25)

        def __call__(self, x, on, rngs):
            x = self.norm(self.dense(x), use_running_average=not on)
            return self.drop(jnp.tanh(x), deterministic=not on, rngs=rngs)

    class Net(nnx.Module):
        def __init__(self, rngs):
            self.body, self.norm = Body(rngs), nnx.BatchNorm(WIDTH, momentum=0.8, rngs=rngs)
            self.head = nnx.Linear(WIDTH, CLASSES, rngs=rngs)

        def __call__(self, x, train, rngs, body_trains=True):
            return self.head(self.norm(self.body(x, train and body_trains, rngs)))

    def loop(key, batches, optimizer, frozen):
        net = Net(nnx.Rngs(init_key(key)))
        trained = nnx.All(nnx.Param, nnx.Not(nnx.PathContains("body"))) if frozen else nnx.Param
        stepper = nnx.Optimizer(net, optimizer, wrt=trained)

        @nnx.jit
        def step(net, stepper, x, y, key):
            def loss(net):
                rngs = nnx.Rngs(jax.random.fold_in(key, 0))
                return cross_entropy(net(x, True, rngs, not frozen), y)

            stepper.update(net, nnx.grad(loss, argnums=nnx.DiffState(0, trained))(net))

        for t, (x, y) in enumerate(batches):
            step(net, stepper, x, y, step_key(key, t))
        net.eval()
        parts = nnx.state(net, nnx.Param), nnx.state(net, nnx.BatchStat)
        return *parts, lambda x: net(x, False, None)

    return Framework(Net, loop)


class EquinoxBody(eqx.Module):
    dense: eqx.nn.Linear
    norm: eqx.nn.BatchNorm
    drop: eqx.nn.Dropout

    def __call__(self, x, state, key, off):
        x, state = self.norm(self.dense(x), state, inference=off)
        return self.drop(jnp.tanh(x), key=key, inference=off), state


class EquinoxNet(eqx.Module):
    body: EquinoxBody
    norm: eqx.nn.BatchNorm
    head: eqx.nn.Linear

    def __init__(self, key):
        first, second = jax.random.split(key)
        dense = eqx.nn.Linear(3, WIDTH, use_bias=False, key=first)
        norm = eqx.nn.BatchNorm(WIDTH, "rows", momentum=0.8, mode="batch")
        self.body = EquinoxBody(dense, norm, eqx.nn.Dropout(0.25))
        self.norm = eqx.nn.BatchNorm(WIDTH, "rows", momentum=0.8, mode="ema")
        self.head = eqx.nn.Linear(WIDTH, CLASSES, key=second)

    def __call__(self, x, state, key, inference, body_trains=True):
        x, state = self.body(x, state, key, inference or not body_trains)
        x, state = self.norm(x, state, inference=inference)
        return self.head(x), state


def in_equinox():
    def loop(key, batches, optimizer, frozen):
        net, state = eqx.nn.make_with_state(EquinoxNet)(init_key(key))
        mask = jax.tree.map(eqx.is_inexact_array, net)
        if frozen:
            mask = eqx.tree_at(lambda net: net.body, mask, False)
        params, rest = eqx.partition(net, mask)

        def call(params, state, x, key, inference):
            def row(x, key):
                own = jax.tree.map(lambda leaf: leaf, state)
                return eqx.combine(params, rest)(x, own, key, inference, not frozen)

            keys = jax.random.split(key, len(x))
            return jax.vmap(row, out_axes=(0, None), axis_name="rows")(x, keys)

        @jax.jit
        def step(params, state, moments, x, y, key):
            def loss(params):
                scores, new = call(params, state, x, key, False)
                return cross_entropy(scores, y), new

            gradient, state = jax.grad(loss, has_aux=True)(params)
            updates, moments = optimizer.update(gradient, moments, params)
            return eqx.apply_updates(params, updates), state, moments

        moments = optimizer.init(params)
        for t, (x, y) in enumerate(batches):
            params, state, moments = step(params, state, moments, x, y, step_key(key, t))
        whole = eqx.filter(eqx.combine(params, rest), eqx.is_inexact_array)
        return whole, state, lambda x: call(params, state, x, key, True)[0]

    return Framework(EquinoxNet, loop)


FRAMEWORKS = {"linen": in_linen, "nnx": in_nnx, "equinox": in_equinox}
