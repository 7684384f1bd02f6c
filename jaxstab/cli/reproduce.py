"""`jaxstab reproduce`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from jaxstab import checks, startup
from jaxstab.cli.app import FAILED, command, note, say, skip_last_collection, stop_now


@command
def reproduce(
    studies: Annotated[
        list[str] | None, typer.Argument(metavar="[STUDY]...", help="By default, all of them.")
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Write DIR/index.html and DIR/claims.csv.")
    ] = Path("reproduction"),
    scale: Annotated[float, typer.Option(help="Multiply the trials, say by 100 on a GPU.")] = 1.0,
    seed: Annotated[int, typer.Option(help="The seed of every run.")] = 0,
    list_studies: Annotated[
        bool, typer.Option("--list", help="Name the studies and exit.")
    ] = False,
) -> None:
    """Check the theory's claims by experiment. The exit status is 1 if one fails."""
    from jaxstab.reproductions import STUDIES, reproduce, workers
    from jaxstab.results import files

    if list_studies:
        say("\n".join(f"{study.name:22}{study.title}" for study in STUDIES.values()))
        return
    names = [checks.one_of("study", name, STUDIES) for name in dict.fromkeys(studies or STUDIES)]
    checks.real_number("--scale", scale, above=0, most=1e6)
    startup.require_jax()
    files.prepare_folder(out)
    findings: list[reproduce.Reproduced] = []
    try:
        with contextlib.closing(workers.conducted(names, scale, seed)) as conducted:
            for number, name in enumerate(names, 1):
                note(f"[{number}/{len(names)}] {name}")
                findings.append(next(conducted))
                reproduce.write(findings, out, scale, seed)
                say(f"{findings[-1]}\n")
    except KeyboardInterrupt:
        note(f"Interrupted. {len(findings)} finished studies are in {out}.")
        stop_now()
    skip_last_collection()
    claims = [claim for found in findings for claim in found.claims]
    say(f"{len(claims)} claims: {reproduce.tally(claims)}.")
    note(f"Wrote {out / 'index.html'} and {out / 'claims.csv'}")
    if any(claim.verdict == "fails" for claim in claims):
        raise typer.Exit(FAILED)
