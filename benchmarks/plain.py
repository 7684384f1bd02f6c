"""The headline workloads in plain JAX: `jit(vmap(trial))`, on the device that jaxstab uses.

Each takes a number of trials and returns a value for each, in whole batches. The fifth is in
`network`.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workloads import SIZES


def _batched(on_cpu: int, on_accelerator: int):
    def peer_of(trial):
        width = on_cpu if jax.default_backend() == "cpu" else on_accelerator

        @jax.jit
        def batch(number):
            return jax.vmap(trial)(jax.random.split(jax.random.key(number), width))

        @functools.wraps(trial)
        def peer(trials):
            return np.concatenate([*map(batch, range(-(-trials // width)))], dtype=float)

        return peer

    return peer_of


@_batched(1, 64)
def query_jit_vmap(key):
    n, d = SIZES["query"]["n"], SIZES["query"]["d"]
    for_x, for_y = jax.random.split(key)
    x = jnp.unpackbits(jax.random.bits(for_x, (n, d // 32)).view(jnp.uint8), axis=1) == 1
    y = jax.random.bernoulli(for_y, shape=(n,))
    kept = (x == y[:, None]).sum(0) >= n / 2 + math.sqrt(n)
    return ((2 * (x & kept).sum(1) >= kept.sum()) == y).mean() - 0.5


@_batched(1024, 2**18)
def replicable_jit_vmap(key):
    n, d = SIZES["replicable"]["n"], SIZES["replicable"]["d"]
    for_counts, for_offsets = jax.random.split(key)
    means = jax.random.binomial(for_counts, n, 0.5, (2, d)) / n
    cells = jnp.floor(means / 0.1 - jax.random.uniform(for_offsets, (d,)))
    return (cells[0] == cells[1]).all()


@_batched(4, 1024)
def knn_jit_vmap(key):
    n, d, k, probes = *(SIZES["knn"][size] for size in "ndk"), 256
    for_x, for_y = jax.random.split(key)
    y = jax.random.bernoulli(for_y, shape=(n + 1 + probes,)).astype(float)
    x = jax.random.normal(for_x, (len(y), d)).at[:, 0].add(2 * y - 1)
    products = jnp.matmul(x[n + 1 :], x[: n + 1].T, precision="highest")
    nearness = 2 * products - jnp.square(x[: n + 1]).sum(1)
    before, after = (y[i + jax.lax.top_k(nearness[:, i : n + i], k)[1]].mean(1) for i in (0, 1))
    return jnp.abs(before - after).mean()


@_batched(64, 2**14)
def sgd_jit_vmap(key):
    n, d, steps = (SIZES["sgd"][size] for size in ("n", "d", "steps"))
    for_x, for_y, for_order = jax.random.split(key, 3)
    x = jax.random.normal(for_x, (n + 1, d))
    x /= jnp.linalg.norm(x, axis=1, keepdims=True)
    signed = jnp.where(jax.random.bernoulli(for_y, jax.nn.sigmoid(4 * x[:, :1])), x, -x)

    def step(w, row):
        z = signed[jnp.stack([row, jnp.where(row == 0, n, row)])]
        w += 0.1 * jax.nn.sigmoid(-(w * z).sum(1, keepdims=True)) * z
        return w * (4 / jnp.maximum(jnp.linalg.norm(w, axis=1, keepdims=True), 4)), None

    w = jax.lax.scan(step, jnp.zeros((2, d)), jax.random.randint(for_order, (steps,), 0, n))[0]
    return jnp.linalg.norm(w[0] - w[1])
