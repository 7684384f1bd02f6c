"""`jaxstab run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxstab import checks, startup
from jaxstab.cli.app import (
    FAILED,
    INTERRUPTED,
    TERMINATED,
    Json,
    command,
    note,
    option,
    say,
    stop_now,
)

if TYPE_CHECKING:
    from jaxstab.questions.certify import Certificate
    from jaxstab.results.result import Result
    from jaxstab.sweeps.store.stored import StoredSweep
    from jaxstab.sweeps.study.file import Study

_ROWS_SHOWN = 200  # when results.csv has them all


@command
def run(
    study: Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")],
    out: Annotated[
        Path | None, option("DIR", "Write DIR/results.csv. A sweep saves there, and resumes.")
    ] = None,
    json: Json = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the cells, with their time and memory.")
    ] = False,
    workers: Annotated[
        int | None, option("N", "Compute on N local Dask workers, one per GPU if there are any.")
    ] = None,
    scheduler: Annotated[str | None, option("ADDRESS", "Compute on this Dask cluster.")] = None,
    shard: Annotated[
        str | None, option("I/N", "Compute only the I-th of N parts, or with 'host' this host's.")
    ] = None,
) -> None:
    """Run the experiment or the sweep that a study file describes."""
    if workers is not None:
        checks.whole_number("--workers", workers)
        if scheduler is not None:
            raise ValueError("Give --workers or --scheduler, not both.")
    if shard is not None and out is None and not dry_run:
        raise ValueError("--shard needs --out DIR, to keep its part of the trials in.")
    cluster = workers if scheduler is None else scheduler
    if cluster is not None and not dry_run:
        import jax

        jax.config.update("jax_platforms", "cpu")  # leave the accelerators to the workers
    startup.require_jax()
    from jaxstab.sweeps.study.file import load_study

    loaded = load_study(study)
    if loaded.grid is None and cluster is None and shard is None and not dry_run:
        _run_once(loaded, out, json)
    else:
        _run_sweep(loaded, out, json, dry_run, cluster, shard)


def show(sweep: "StoredSweep", out: Path | None, json: bool) -> None:
    """Print a sweep's rows, and say where they are kept."""
    from jaxstab.results import files

    if json:
        say(files.to_json(sweep.to_rows()))
        for each in sweep.notes:
            note(each)
    else:
        say(sweep._table(None if out is None else _ROWS_SHOWN).text())
    if out is not None:
        note(f"Wrote {out / 'results.csv'}")


def _run_once(study: "Study", out: Path | None, json: bool) -> None:
    import jaxstab as js
    from jaxstab.results import files
    from jaxstab.sweeps.driver import Terminated, sigterm_interrupts

    experiment, measures, seed = study.setup({})
    for each in study.builder.notes:
        note(each)
    if out is not None:
        _prepare_for_one_run(out)
    answer: Result | Certificate
    status = 0
    with sigterm_interrupts():
        try:
            if study.question is None:
                answer = result = js.run(experiment, measures, seed=seed, **study.options)
            else:
                answer = js.certify(
                    experiment, measures, seed=seed, **study.question, **study.options
                )
                result = answer.result
        except js.Interrupted as stopped:
            answer = result = stopped.result
            status = TERMINATED if isinstance(stopped.__context__, Terminated) else INTERRUPTED
            note(f"Interrupted: these are the first {result.trials:,} trials.")
        except (ValueError, ImportError, OSError, MemoryError):
            raise
        except Exception as error:  # the user's own class or callback raised it
            from jaxstab.engine.errors import explain

            note(f"error: {explain(error).splitlines()[0]}")
            raise typer.Exit(FAILED) from None
    saved = None if out is None or not result.trials else out / "results.csv"
    try:
        if saved:
            files.write_atomically(saved, files.to_csv(answer.to_rows()))
    except OSError as error:
        raise OSError(f"Cannot write {saved}: {error.strerror}.") from None
    finally:  # a full disk must not cost the results
        say(files.to_json(answer.to_rows()) if json else answer)
    if json or answer is not result:
        note(f"Ran on {result.device}.")
    for each in answer.notes if json else ():
        if status or each.category is None:  # the others have been shown as warnings
            note(each)
    if saved:
        note(f"Wrote {saved}")
    if status:
        stop_now(status)


def _prepare_for_one_run(out: Path) -> None:
    from jaxstab.results import files
    from jaxstab.sweeps.store.folder import MANIFEST, RESULTS, holds_one_run

    if (out / MANIFEST).exists():
        raise ValueError(f"{out} holds a sweep, and this study has no [sweep]. Choose another.")
    if (out / RESULTS).exists() and not holds_one_run(out / RESULTS):
        raise ValueError(f"{out / RESULTS} holds something else. Choose another folder.")
    files.prepare_folder(out)


def _run_sweep(
    study: "Study",
    out: Path | None,
    json: bool,
    dry_run: bool,
    cluster: int | str | None,
    shard: str | None,
) -> None:
    from jaxstab.results import files
    from jaxstab.sweeps.driver import SweepPlan, Terminated, folder_or_temporary
    from jaxstab.sweeps.forecast import forecast, forecast_table
    from jaxstab.sweeps.grid.axes import Grid
    from jaxstab.sweeps.store.folder import Store
    from jaxstab.sweeps.work import Shard

    study.require_fixed_trials()
    part = Shard.of(shard)
    request = SweepPlan.of(
        study.grid or Grid(),
        study.setup,
        version=study.version,
        kept=out is not None,
        builder="file",
        **study.options,
    )
    for each in study.builder.notes:
        note(each)
    with folder_or_temporary(out) as folder:
        if dry_run:
            rows = forecast(request, Store(folder), part)
            say(files.to_json(rows) if json else forecast_table(rows).text())
            return

        if out is None:
            note("Without --out DIR, this sweep is not kept and cannot be resumed.")
        ending = request.run(folder, part, None, cluster)
    if out is not None:
        note(f"Computed {ending.computed:,} new trials.")
    if json and ending.devices:
        note(f"Ran on {' and '.join(ending.devices)}.")
    show(ending.sweep, out, json)
    if ending.interrupt:
        note("Interrupted." + " The same command resumes from here." * (out is not None))
        stop_now(TERMINATED if isinstance(ending.interrupt, Terminated) else INTERRUPTED)
    if ending.failed_cells:
        kept = f" Their tracebacks are in {out / 'errors'}." if out else ""
        note(f"error: {ending.failed_cells:,} of {len(request.cells):,} cells failed.{kept}")
        raise typer.Exit(FAILED)
