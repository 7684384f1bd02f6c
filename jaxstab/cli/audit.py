"""`jaxstab audit`."""

import dataclasses
import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxstab import startup
from jaxstab.cli.app import Json, command, note, option, say, skip_last_collection, stop_now

if TYPE_CHECKING:
    from jaxstab.tables import TableData

_MISSING_RULES = {"impute": "keep", "drop": "drop", "error": "error"}  # to those of `read_table`
_FLAGS = {"features": "--feature"}  # the others are named as in Python


@command
def audit(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A table: CSV, xlsx, Parquet, Stata, SPSS, SAS, …."),
    ],
    target: Annotated[
        str, option("COLUMN", "The column to predict: its name, or -1 for the last.")
    ],
    learner: Annotated[
        list[str] | None,
        option("NAME", "knn, linear, mlp, or module:object. Repeatable. By default the three."),
    ] = None,
    group: Annotated[
        str | None,
        option(
            "COLUMN", "Keep each person's rows together. By default an identifier that repeats."
        ),
    ] = None,
    time: Annotated[
        str | None,
        option("COLUMN", "Dates or numbers that order the rows. Tests on rows that come later."),
    ] = None,
    independent: Annotated[
        bool,
        typer.Option("--independent", help="Treat the rows as independent, in no groups or order."),
    ] = False,
    metric: Annotated[
        list[str] | None,
        option("NAME", "auc, average_precision, brier, f1, calibration_slope, …. Repeatable."),
    ] = None,
    trials: Annotated[int, option("N", "How many splits to draw. By default 200.")] = 200,
    seed: Annotated[int, option("N", "Fixes the splits and the learners' randomness.")] = 0,
    n: Annotated[
        int | None, option("N", "Training rows. By default 40% of the table, up to 2,000.", "--n")
    ] = None,
    out: Annotated[
        Path | None, option("REPORT.html", "The page. By default NAME-audit.html, here.")
    ] = None,
    json: Json = False,
    task: Annotated[
        str | None, option("KIND", "classification or regression. By default inferred.")
    ] = None,
    feature: Annotated[list[str] | None, option("COLUMN", "Use only these. Repeatable.")] = None,
    include: Annotated[
        list[str] | None,
        option("COLUMN", "Use it as it is, though it looks like an identifier. Repeatable."),
    ] = None,
    exclude: Annotated[list[str] | None, option("COLUMN", "Leave it out. Repeatable.")] = None,
    categorical: Annotated[
        list[str] | None, option("COLUMN", "Read it as categories. Repeatable.")
    ] = None,
    missing: Annotated[
        list[str] | None,
        option(
            "RULE|CODE",
            "impute (inside each trial; the default), drop or error. Or a code that stands for a "
            "missing value, such as -999 or age=99. Repeatable.",
        ),
    ] = None,
    drop_duplicates: Annotated[
        bool, typer.Option("--drop-duplicates", help="Keep only the first of equal rows.")
    ] = False,
    header: Annotated[
        bool | None,
        typer.Option(
            "--header/--no-header",
            help="Whether a row names the columns. By default inferred.",
            show_default=False,
        ),
    ] = None,
    sheet: Annotated[str | None, option("NAME", "The sheet of a workbook.")] = None,
    decimal: Annotated[str | None, option("MARK", "The decimal mark, . or ,")] = None,
    encoding: Annotated[
        str | None, option("NAME", "That of the text. By default UTF-8, UTF-16 or Windows-1252.")
    ] = None,
) -> None:
    """Find how much the results on a table depend on its rows."""
    # Each core runs trials of its own, so the threads of a BLAS would only wait for each other.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from jaxstab.results import files

    splits = {
        "--group": group is not None,
        "--time": time is not None,
        "--independent": independent,
    }
    if len(given := [flag for flag, used in splits.items() if used]) > 1:
        raise ValueError(f"Give {given[0]} or {given[1]}, not both.")
    data = _read(
        file,
        target,
        features=feature or None,
        include=include or (),
        exclude=exclude or (),
        categorical=categorical or (),
        task=task and task.lower(),
        missing=_missing(missing or []),
        sheet=sheet,
        decimal=decimal,
        header=header,
        encoding=encoding,
        group=False if independent else group,
        time=False if independent else time,
    )
    out = _checked_destination(out or Path(f"{file.stem}-audit.html"), file)
    files.prepare_folder(out.parent)

    startup.require_jax()
    with startup.importing():
        from jaxstab.audit import findings, output, wording

    if drop_duplicates:
        data = _without_duplicates(data)
    try:
        found = findings.audit(
            data, learner or (), metrics=metric or (), n=n, trials=trials, seed=seed, announce=note
        )
    except KeyboardInterrupt:
        note("Interrupted, so there is no report. Fewer --trials or one --learner take less time.")
        stop_now()
    if json:
        for sentence in (*wording.overview(found), *wording.notes(found), *data.notes):
            note(sentence)
    report = output.Audit(found, file.name)
    try:
        files.write_atomically(out, report.to_page())
    finally:  # a full disk must not cost the findings
        say(files.to_json(report.to_rows()) if json else report)
    note(f"Wrote {out}")
    if all(each.built_in for each in found.candidates):
        skip_last_collection()
    if not found.influential:
        raise ValueError("Every trial of every learner failed. The report says why.")


def _missing(given: list[str]) -> list[Any]:
    """Each --missing as `read_table` takes it. The last rule counts."""
    rules = [_MISSING_RULES.get(each.lower()) for each in ("impute", *given)]
    codes = [each.rpartition("=") for each in given if each.lower() not in _MISSING_RULES]
    return [
        [*filter(None, rules)][-1],
        *({name: code} if name else code for name, _, code in codes),
    ]


def _read(file: Path, target: str, **options: Any) -> "TableData":
    try:
        with startup.importing():
            from jaxstab.tables import read_table
            from jaxstab.tables.data import require_target_varies

            data = read_table(file, target, **options)
        require_target_varies(data.frame, data.target)
    except ValueError as error:
        raise ValueError(_with_flags(str(error))) from None
    if options["group"]:  # which says how to split. A note still tells of any dependence
        data = dataclasses.replace(data, dates=None)
    if data.dates and data.dates.dependence:
        raise ValueError(
            f"{data.dates.dependence} A random split would test between the rows that it trains "
            f"on. If they are a series in time, pass --time {shlex.quote(data.dates.column)} to "
            "test on what follows. If they are independent after all, pass --independent."
        )
    notes = (_with_flags(each).replace(", which are left as NaN", "") for each in data.notes)
    return dataclasses.replace(data, notes=tuple(notes))


def _with_flags(message: str) -> str:
    """The reader's advice, which names its arguments in Python, in terms of this command."""

    def flag(match: re.Match) -> str:
        return f"{_FLAGS.get(match[1], '--' + match[1])} {shlex.quote(match[2])}"

    def codes(match: re.Match) -> str:
        given = (
            shlex.quote(f"{match[1]}={code}") for code in shlex.split(match[2].replace(",", ""))
        )
        return " ".join(f"--missing {each}" for each in given)

    message = re.sub(r' to use the column\'s median, or missing="keep" to leave NaN', "", message)
    message = re.sub(r'missing=\["drop", \{"(.*?)": \[(.*?)\]\}\] or the like', codes, message)
    message = message.replace("header=False", "--no-header").replace("header=True", "--header")
    message = message.replace("group=False", "--independent")
    names = "include|exclude|categorical|task|missing|sheet|decimal|group|encoding"
    message = re.sub(rf'\b({names})=\[?"(.*?)"\]?(?=[ .,]|$)', flag, message)
    return re.sub(
        r"\b(?<=in |of )(features|include|exclude|missing)(?=\.)|(?<=with )exclude\b",
        lambda match: _FLAGS.get(match[0], f"--{match[0]}"),
        message,
    )


def _checked_destination(out: Path, file: Path) -> Path:
    out = out.expanduser()
    if out.is_dir():
        raise ValueError(
            f"--out names the folder {out}. Name a file, such as {out / 'audit.html'}."
        )
    if out.exists() and out.samefile(file.expanduser()):
        raise ValueError(f"--out would overwrite the table {file}. Name another file.")
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--out would overwrite {out}, which is no .html page. Name another file.")
    return out


def _without_duplicates(data: "TableData") -> "TableData":
    import numpy as np

    if data.group is None and data.groups is not None:  # of copies, as the first note says
        data = dataclasses.replace(data, groups=None, notes=data.notes[1:])
    copies = [row for group in data.duplicates() for row in group[1:]]
    kept = data.select(np.delete(np.arange(len(data.y)), copies))
    sentence = f"Dropped {len(copies):,} of {len(data.y):,} rows, as copies of earlier ones."
    return dataclasses.replace(kept, notes=(*data.notes, sentence))
