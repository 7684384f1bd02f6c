"""`jaxstab check`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import typer

from jaxstab import startup
from jaxstab.cli.app import FAILED, Json, command, note, say, skip_last_collection, stop_now

if TYPE_CHECKING:
    from jaxstab.selfcheck.suite import Finding


@command
def check(json: Json = False) -> None:
    """Test jaxstab on this device, and time it. The exit status is 1 if a check fails."""
    startup.require_jax()
    import jax

    from jaxstab import __version__
    from jaxstab.results import files
    from jaxstab.selfcheck import suite

    tell = note if json else say

    def shown(findings: Iterable["Finding"]) -> list["Finding"]:
        done = []
        for finding in findings:
            tell(f"{'ok' if finding.passed else 'FAILED':8}{finding.name:32}{finding.detail}")
            done.append(finding)
        return done

    try:
        device = suite.device()
        findings = {"check": shown(suite.checks())}
        tell(f"\nSpeed on {device}, with jaxstab {__version__} and JAX {jax.__version__}:")
        findings["speed"] = shown(suite.speeds())
    except KeyboardInterrupt:
        note("Interrupted.")
        stop_now()
    skip_last_collection()
    rows = [
        {"kind": kind, **finding._asdict(), "device": device}
        for kind, found in findings.items()
        for finding in found
    ]
    failed = [row["name"] for row in rows if not row["passed"]]
    if json:
        say(files.to_json(rows))
    if failed:
        tell(f"\nFailed: {'; '.join(failed)}. Do not rely on those parts on this device.")
        raise typer.Exit(FAILED)
    tell(f"\nAll {len(findings['check'])} checks passed.")
