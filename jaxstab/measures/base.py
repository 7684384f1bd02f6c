"""What a measure of your own is made of."""

from jaxstab.core.measure import Masked as Masked
from jaxstab.core.measure import Measure as Measure
from jaxstab.core.measure import Quantity as Quantity
