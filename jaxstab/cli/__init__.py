"""The command line. Each command imports JAX only once it runs, so that `--help` is instant."""

from jaxstab.cli import audit, check, report, reproduce, run
from jaxstab.cli.app import main

__all__ = ["audit", "check", "main", "report", "reproduce", "run"]
