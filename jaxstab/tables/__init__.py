"""One reader for the tables that people bring: text files, workbooks, binary files and frames."""

from jaxstab.tables.data import TableData
from jaxstab.tables.read import read_table

__all__ = ["TableData", "read_table"]
