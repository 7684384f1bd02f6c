"""`jaxstab report` and `jaxstab merge`, which need a sweep's folder and none of its code."""

from pathlib import Path
from typing import Annotated

import typer

from jaxstab.cli.app import FAILED, Json, command, note
from jaxstab.cli.run import show


@command
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a sweep.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="REPORT.html", help="Write here, and not to DIR/report.html."),
    ] = None,
) -> None:
    """Make a web page, and PNG and PDF figures, from a sweep that is finished or not."""
    from jaxstab.sweeps.report.page import write_report
    from jaxstab.sweeps.store.stored import load_sweep

    sweep, page = load_sweep(folder), out or folder / "report.html"
    if page.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--out must name an .html file, not {page}.")
    figures = page.with_name("figures" if out is None else f"{page.stem}-figures")
    count = write_report(sweep, folder.resolve().name, page, figures)
    for problem in sweep._problems():
        note(problem)
    note(f"Wrote {page}" + f", and {count} figures in {figures}" * bool(count))


@command
def merge(
    shards: Annotated[list[Path], typer.Argument(metavar="SHARD...", help="The shards' folders.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to gather them in.")],
    json: Json = False,
) -> None:
    """Gather the shards of a sweep in one folder. The status is 1 if trials are still missing."""
    from jaxstab.sweeps.store import stored

    sweep = stored.merge(shards, out)
    show(sweep, out, json)
    if not sweep.finished:
        note(f"error: trials are missing. Merge the other shards, or run the study into {out}.")
        raise typer.Exit(FAILED)
