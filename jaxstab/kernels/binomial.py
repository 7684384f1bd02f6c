"""Binomial draws that keep their law at any n. In float32, `jax.random.binomial` does not."""

import functools
import math
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxstab.kernels import prng
from jaxstab.kernels.fusion import lookup, stored_on_cpu

_OUTCOMES = 2**32  # of 32 random bits; each outcome is given to one count
_FEWEST_SLOTS = 2**12  # which serve any n up to 350,000


class Counts(eqx.Module):
    """Walker's alias table for a law on counts, whose distribution function it has to 2⁻³².

    The top of 32 random bits choose a slot. The rest then fall below the slot's cut, and
    gives the slot's own count, or else it gives the slot's alias.

    Attributes:
        lowest: The count that slot 0 stands for.
        slots: 32 bits each, so that a draw is one lookup: the alias on top, and the cut below.
            Unused ones follow, so that laws of different widths share a program.
        cut_bits: How many of those bits the cut has.
    """

    lowest: Int[np.ndarray, ""]
    slots: UInt32[np.ndarray, " slots"]
    cut_bits: UInt32[np.ndarray, ""]

    @classmethod
    def of(cls, lowest: int, masses: Float[np.ndarray, " slots"]) -> "Counts":
        """From weights for lowest, lowest + 1, …, whose number is a power of two."""
        edges = np.rint(np.cumsum(masses)[:-1] / masses.sum() * _OUTCOMES).astype(np.int64)
        cuts, aliases = _pair_up(np.diff(edges, prepend=0, append=_OUTCOMES).tolist())
        per_slot = _OUTCOMES // len(masses)  # a full slot is its own alias: its cut may wrap to 0
        slots = np.array(aliases) * per_slot + np.array(cuts) % per_slot
        slots = np.pad(slots, (0, max(0, _FEWEST_SLOTS - len(slots)))).astype(np.uint32)
        return cls(
            np.array(lowest, np.int32), slots, np.array(per_slot.bit_length() - 1, np.uint32)
        )

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Int[Array, "*shape"]:
        return self.count(prng.bits(key, shape))

    def count(self, bits: UInt32[Array, "*shape"]) -> Int[Array, "*shape"]:
        return count_by([self], 0, bits)


def count_by(
    laws: Sequence[Counts], which: Int[Array, "*shape"] | int, bits: UInt32[Array, "*shape"]
) -> Int[Array, "*shape"]:
    """Each draw's count under `laws[which]`, by one lookup. The tables must be of one size."""
    size = len(laws[0].slots)
    slots, cut_bits = jnp.concatenate([law.slots for law in laws]), jnp.asarray(laws[0].cut_bits)
    slot, lowest = bits >> cut_bits, jnp.asarray(laws[0].lowest)
    for number, law in enumerate(laws[1:], 1):
        lowest = jnp.where(which == number, law.lowest, lowest)
    entry = stored_on_cpu(lookup(slots, which * size + slot.astype(jnp.int32)))
    chosen = jnp.where(bits << (32 - cut_bits) < entry << (32 - cut_bits), slot, entry >> cut_bits)
    return stored_on_cpu(lowest + chosen.astype(jnp.int32))


@functools.lru_cache(maxsize=32)
def binomial(n: int, p: float) -> Counts:
    """The table for Bin(n, p), built on the host in float64. Its size depends on n alone."""
    return Counts.of(*_masses(n, p))


@functools.lru_cache(maxsize=32)
def split_binomial(n: int, p: float, least: int) -> tuple[float, Counts, Counts]:
    """The chance that Bin(n, p) reaches `least`, and its laws given that it does not, and does."""
    lowest, masses = _masses(n, p)
    reaches = lowest + np.arange(len(masses)) >= least
    sides = masses * ~reaches, masses * reaches
    below, above = (Counts.of(lowest, side if side.any() else masses) for side in sides)
    return float(sides[1].sum() / masses.sum()), below, above


def _masses(n: int, p: float) -> tuple[int, Float[np.ndarray, " slots"]]:
    # By Hoeffding's inequality, less than 2⁻³⁴ lies beyond this distance on either side.
    reach = math.ceil(math.sqrt(n * 34 * math.log(2) / 2)) + 1
    slots = 2 ** min(2 * reach, n).bit_length()
    lowest = max(0, min(round(n * p) - slots // 2, n + 1 - slots))
    counts = np.arange(lowest, lowest + slots - 1, dtype=np.float64)
    below = scipy.special.betaincc(counts + 1, np.maximum(n - counts, 1), p)
    below = np.where(counts < n, below, 1)
    return lowest, np.diff(np.maximum.accumulate(below), prepend=0, append=1)


def _pair_up(masses: list[int]) -> tuple[list[int], list[int]]:
    """Vose's construction, in integers: top up each light slot from one heavy slot."""
    full = _OUTCOMES // len(masses)
    aliases = list(range(len(masses)))
    light = [slot for slot, mass in enumerate(masses) if mass < full]
    heavy = [slot for slot, mass in enumerate(masses) if mass >= full]
    while light:
        slot, donor = light.pop(), heavy[-1]
        aliases[slot] = donor
        masses[donor] -= full - masses[slot]
        if masses[donor] < full:
            light.append(heavy.pop())
    return masses, aliases
