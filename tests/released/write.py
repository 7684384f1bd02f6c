"""Writes the fixtures of the jaxstab that it imports, and leaves alone those that exist.

At a release: python -m tests.released.write
"""

import contextlib
import json
import tempfile
import warnings
from pathlib import Path

import jaxstab as js
from tests.released import cases, readings

FOLDER = Path(__file__).parent / js.__version__

# What the manual shows. Each result is read by those that it has.
READERS = """
printed(it); rows(it); said(it.notes); it.trials; it.level; it.seed; it.device; it.seconds
it.shortcuts; it.meanings; it.diagnostics; it.samples.keys() and it.samples; it.valid; it.bounds
dict(it.items()); it.bound('loss_change'); it.tail('gap', above=0); it.quantile('gap', 0.5)
it.array('step_distance', 'low'); it.series('step_distance'); it.differences; it.worst; it.members
it.ranking(); it['risk_change']; it.estimate(2, 'risk_change'); it.to_pandas('risk_change', 2)
it.answer; it.estimate.value; it.estimate.low; it.caveat; it.n; it.width; it.theory; it.confirmed
it.lower; it.upper; it.witness; it.x.shape and it; it.axes; it.finished; it.errors; it.origins
it.samples(); it.outputs; it.masses; it.collision; it.list_size; it.replicability; it.cost
it.corrected; it.variance; it.frequencies; it.selected(0.6); it.stability; it.false_selections(0.9)
it.counts[:12]; it.predictions[:12]; printed(it.failures); it.instability(); it.instability(0.3)
dict(it.optimism()); dict(it.optimism('auc')); it.memorization(); it.out_of_bag(); it.banzhaf()
it.influence(3); it.selection().frequencies; it.selection().stability; dict(it.seed_variance())
"""


def sweeps():
    for family, cells in cases.FAMILIES.items():
        if not (folder := FOLDER / "sweeps" / family).exists():
            stored(cells, folder)
        text = readings.read("printed(it)", js.load_sweep(folder))
        yield family, text


def stored(cells, folder):
    axes = {("cell", "measures"): [(name, measures) for name, (_, measures) in cells.items()]}
    js.sweep(lambda cell: cells[cell][0], [], axes, cases.TRIALS, cases.SEED, out=folder)


def results():
    (FOLDER / "results").mkdir(exist_ok=True)
    for name, make in (cases.RESULTS | cases.MORE_RESULTS).items():
        if not (path := FOLDER / "results" / f"{name.replace(' ', '-')}.jaxstab").exists():
            with tempfile.TemporaryDirectory() as scratch:
                make(Path(scratch)).save(path)
    for path in sorted(FOLDER.rglob("*.jaxstab")):
        loaded, found = js.load(path), {}
        for reader in filter(None, READERS.replace("\n", "; ").split("; ")):
            with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
                found[reader] = readings.read(reader, loaded)
        if hasattr(loaded, "axes"):  # a sweep words its notes when it is opened
            del found["said(it.notes)"]
        yield path.relative_to(FOLDER).as_posix(), found


def resumed():
    for name in cases.REFITS:
        yield name, readings.read("it.instability()", cases.refitted(name, 2))


def models():
    for name, (learner, rows, options) in cases.MODELS.items():
        fits = (js.fit(learner, rows, seed=seed, **options) for seed in cases.PUBLISHED_SEEDS)
        yield name, [readings.model_of(each) for each in fits]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    for part in (sweeps, results, resumed, models):
        if not (path := FOLDER / f"{part.__name__}.json").exists():
            lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in part()]
            path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
