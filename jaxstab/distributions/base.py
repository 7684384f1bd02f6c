"""What a distribution of your own is made of."""

from jaxstab.core.distribution import Distribution as Distribution
