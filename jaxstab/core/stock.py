"""Earlier names of `source_table`, which `distributions/table` still imports."""

from jaxstab.core.source_table import SourceTable as Stock
from jaxstab.core.source_table import source_of as stock_of
from jaxstab.core.source_table import tied as stocked

__all__ = ["Stock", "stock_of", "stocked"]
