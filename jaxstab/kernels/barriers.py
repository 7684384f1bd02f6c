"""Barriers that a CPU needs, and that would cost an accelerator a kernel and an array each."""

from jaxtyping import Array

from jaxstab.kernels.fusion import stored, stored_pair
from jaxstab.tracing import on_accelerator


def stored_on_cpu(array: Array) -> Array:
    return array if on_accelerator() else stored(array)


def stored_pair_on_cpu(first: Array, second: Array) -> tuple[Array, Array]:
    return (first, second) if on_accelerator() else stored_pair(first, second)
