"""The least time that each workload's own arithmetic could take, at this machine's best rates."""

import time
from typing import NamedTuple


class Work(NamedTuple):
    """Per trial, or per second."""

    words: float  # random, of 32 bits
    flops: float
    bytes: float  # read or written at least once

    def seconds_at(self, rates: "Work") -> float:
        """The cipher and the arithmetic take turns on the same units; memory can overlap both."""
        return max(self.words / rates.words + self.flops / rates.flops, self.bytes / rates.bytes)


_KEPT, _BLOCKS = 431, 16  # the query workload's mean number of kept columns, and their row blocks
_DISTANCES = 258 * 177 + 45 * 1026  # knn: all probes to the first rows, and one in six to all
WORK = {
    "query": Work(2 * 1024 + _KEPT * (1 + 2 * _BLOCKS), _KEPT * _BLOCKS * 130, 2 * 16_384),
    "replicable": Work(3 * 16, 2 * 16 * 8, 2 * 16 * 4),
    "knn": Work(1281 * 9, _DISTANCES * 8 * 3, 2 * 1281 * 9 * 4),
    "sgd": Work(257 * 33 + 2 * 2048, 2 * 2048 * 7 * 32, 2048 * 33 * 4),
    "mlp": Work(257 * 33 + 2 * 2048 + 1056, 2 * 256 * (4 * 8 + 2) * 32 * 32, 2048 * 33 * 4),
}


def per_second() -> dict[str, float]:
    return {f"{name}, 10⁹/s": rate / 1e9 for name, rate in rates()._asdict().items()}


def beside(races: list[dict], best: dict[str, float]) -> list[dict]:
    """Each workload's time beside its floor, at the rates that `per_second` gave."""
    speeds, rows = Work(*(1e9 * each for each in best.values())), []
    for race in races:
        if race["contender"] == "jaxstab":
            work = WORK[race["workload"]]
            floor, measured = 1e6 * work.seconds_at(speeds), 1e6 / race["trials/s"]
            times = {"floor, µs": floor, "measured, µs": measured, "distance ×": measured / floor}
            rows.append({"workload": race["workload"]} | work._asdict() | times)
    return rows


def rates() -> Work:
    """Threefry words, float32 operations in a large product, and bytes in a copy, each a second."""
    import jax
    import jax.numpy as jnp

    from jaxstab.core import random

    def per_second(amount, function, *arguments):
        jitted, durations = jax.jit(function, donate_argnums=0), []
        state, *others = arguments
        for _ in range(6):
            began = time.perf_counter()
            state = jitted(state, *others).block_until_ready()
            durations.append(time.perf_counter() - began)
        return amount / min(durations)

    scale = 1 if jax.default_backend() == "cpu" else 4
    side, size, key = 1536 * scale, 2**24 * scale**2, jax.random.key(0)

    def encrypt(counters, key):
        return jnp.bitwise_xor(*random.threefry(key, counters))

    def multiply(a, b):
        return jnp.matmul(a, b, precision="highest")

    return Work(
        per_second(2 * size, encrypt, jnp.arange(size, dtype=jnp.uint32), key),
        per_second(2 * side**3, multiply, jnp.ones((side, side)), jnp.eye(side)),
        per_second(8 * size, jnp.negative, jnp.ones(size)),
    )
