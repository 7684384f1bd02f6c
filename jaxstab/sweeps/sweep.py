"""`sweep`: one experiment at every point of a grid."""

import os
import shutil
import signal
import tempfile
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure, as_measures
from jaxstab.engine.errors import Interrupted
from jaxstab.engine.executor import check_options
from jaxstab.engine.hardware import Devices
from jaxstab.engine.progress import Progress
from jaxstab.notes import warn
from jaxstab.sweeps.driver import SweepPlan, Terminated
from jaxstab.sweeps.forecast import forecast
from jaxstab.sweeps.grid.axes import Axes, Grid
from jaxstab.sweeps.grid.cells import CellSetup
from jaxstab.sweeps.store.folder import Store
from jaxstab.sweeps.work import Shard

if TYPE_CHECKING:
    import pandas


def sweep(
    experiment: Experiment | Callable[..., Experiment],
    measures: Measure | Iterable[Measure],
    axes: Axes,
    trials: int = 1000,
    seed: int = 0,
    *,
    out: str | os.PathLike[str] | None = None,
    level: float = 0.95,
    batch_size: int | None = None,
    devices: Devices = None,
    progress: Progress = None,
    shortcuts: bool = True,
    client: Any = None,
    shard: str | tuple[int, int] | None = None,
    version: str | None = None,
    dry_run: bool = False,
    intervals: str = "approximate",
) -> "pandas.DataFrame":
    """Run an experiment at every combination of the axes' values. Each cell gets what `run` gives.

    Cells that differ in n, k or steps share a compilation where that pays, and their values are
    then those of `run` to rounding. No cell depends on the rest of the grid.

    Args:
        experiment: The experiment whose fields the axes change; or a function that takes the axes
            as keyword arguments and builds one.
        measures: One measure or several.
        axes: Values by field, such as {"n": [100, 200], "learner.k": [1, 5]}. Axes that move
            together are a tuple of names with tuples of values. "seed" and "measures.FIELD" are
            axes too. A dictionary of values gives them the labels of your choice.
        trials: How many trials each cell has.
        seed: The seed of every cell.
        out: A folder to save in as the sweep goes. Trials that it already holds are reused.
        level: The confidence level of each interval.
        batch_size: Trials computed side by side. By default it suits the device.
        devices: As for `run`. On a cluster, each worker uses its own.
        progress: As for `run`. A function is given the trials that this call has to compute.
        shortcuts: Whether a sample may be drawn as a sufficient statistic with the same law.
        client: A `distributed.Client`, or a scheduler's address, to compute on its workers.
        shard: (I, N) or "I/N", to compute only the I-th of N parts; or "host", for this host's part
            where JAX spans several.
        version: Any text. It stands for what jaxstab cannot see, such as a file that host code
            reads. Without it such cells are never reused; change it to compute afresh.
        dry_run: Compute nothing, and give a row per cell: the axes, `compilation`, the `trials`
            still to do, and the estimated `seconds` and `memory` in bytes, with their `basis`.
            An axis that has one of those names is the column `axis.NAME`.
        intervals: With "guaranteed", each mean's interval holds for any law on its range.

    Returns:
        A row per quantity of each cell: the axes, then quantity, value, low, high, stderr, trials,
        failed and kind. If the cells have different losses that no axis shows, scored_by follows
        the axes and names each. If a cell raised, there is a warning and a last column, error. Its
        `attrs["devices"]` lists the devices that computed the trials. They lie in
        `attrs["folder"]`, which without `out` lasts as long as the frame and its copies do.

    Raises:
        ValueError: If any cell is invalid. None has run by then.
        Interrupted: On Ctrl-C, with the rows so far as its `result`.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> rows = js.sweep(experiment, js.measures.Stability(), {"n": [2, 8]}, trials=200)
        >>> rows.query("quantity == 'max_prediction_change'").value.tolist()  # 1/n
        [0.5, 0.125]
    """
    folder, part = None if out is None else Path(out).expanduser(), Shard.of(shard)
    check_options(batch_size, devices, client)  # to refuse a mistake before any cell is built
    request = SweepPlan.of(
        Grid.of(axes),
        _setups(experiment, as_measures(measures), seed),
        trials=trials,
        level=level,
        intervals=intervals,
        batch_size=batch_size,
        shortcuts=shortcuts,
        version=None if version is None else str(version),
        kept=folder is not None,
        builder="function" if callable(experiment) else "none",
        devices=devices,
    )
    home = _TemporaryFolder.made() if folder is None else str(folder.absolute())
    if dry_run:
        import pandas

        return pandas.DataFrame(forecast(request, Store(Path(home)), part))
    ending = request.run(folder or Path(home), part, progress, client)
    frame = ending.sweep.to_pandas()
    frame.attrs |= {"devices": ending.devices, "folder": home}
    frame.attrs["notes"] = [*map(str, ending.sweep.notes)]
    if isinstance(ending.interrupt, Terminated):
        if folder is None:
            shutil.rmtree(home)
        signal.raise_signal(signal.SIGTERM)  # all is saved, so the signal may take its course
    if ending.interrupt:
        raise Interrupted(frame, f"The same call resumes from {folder}." if folder else "")
    warn(ending.sweep._problems())  # the others were issued when they were first seen
    return frame


class _TemporaryFolder(str):
    """The path of a folder that is removed once nothing refers to this. Copied frames share it."""

    @classmethod
    def made(cls) -> Self:
        path = tempfile.mkdtemp(prefix="jaxstab-")
        weakref.finalize(folder := cls(path), shutil.rmtree, path, ignore_errors=True)
        return folder

    def __deepcopy__(self, _: Any) -> Self:
        return self

    def __reduce__(self) -> tuple:
        return str, (str(self),)


def _setups(
    experiment: Any, measures: tuple[Measure, ...], seed: int
) -> Callable[[dict[str, Any]], CellSetup]:
    if not callable(experiment):
        return CellSetup(experiment, measures, seed).at

    def built(point: dict[str, Any]) -> CellSetup:
        ours = {k: v for k, v in point.items() if k.partition(".")[0] in ("seed", "measures")}
        theirs = {key: value for key, value in point.items() if key not in ours}
        return CellSetup(experiment(**theirs), measures, seed).at(ours)

    return built
