"""TRANSITIONAL."""

from jaxstab.stats.summary import Accumulator

Tally = Accumulator
