"""The reader's options and advice on the command line and in a study file."""

import re
import shlex
import tomllib

import numpy as np
import pytest
from typer.testing import CliRunner

from jaxstab import startup
from jaxstab.cli import audit
from jaxstab.cli.app import app
from jaxstab.sweeps.study.components import Builder

ROWS = "".join(f"{n % 4},{-999 if n == 5 else 20 + n},{'Łż'[n % 2]}\n" for n in range(12))
CONTENT = ("store_id,age,y\n" + ROWS).encode("cp1250")


class Read(Exception):
    pass


@pytest.fixture
def read(write, monkeypatch):
    """What `jaxstab audit` reads with these options. It stops before the audit itself."""
    tables, real = [], audit._read
    monkeypatch.setattr(audit, "_read", lambda *a, **k: tables.append(real(*a, **k)))
    monkeypatch.setattr(startup, "require_jax", lambda: (_ for _ in ()).throw(Read))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    path = write(CONTENT)
    monkeypatch.chdir(path.parent)

    def run(options):
        line = ["audit", str(path), "--target=y", "--encoding=cp1250", *shlex.split(options)]
        with pytest.raises(Read):
            CliRunner().invoke(app, line, catch_exceptions=False)
        return tables[-1]

    return run


def test_the_command_line_gives_advice_that_it_takes(read):
    with pytest.raises(ValueError, match=r"pass --missing age=-999\. .* pass --include age\."):
        read("")
    with pytest.raises(ValueError, match=r"--group store_id .*--independent .*--include store_id"):
        read("--missing age=-999")
    table = read("--missing age=-999 --group store_id")
    assert (table.classes, table.groups.max(), np.isnan(table.x).sum()) == (("Ł", "ż"), 3, 1)
    table = read("--missing -999 --missing drop --independent")
    assert (table.groups, table.x.shape) == (None, (11, 1))
    assert read("--include age --include store_id").x[5].tolist() == [1, -999]
    for options, cause in ("--missing dorp", "'drop'"), ("--independent --group age", "not both"):
        with pytest.raises(ValueError, match=cause):
            read(options)


def test_a_study_file_gives_advice_that_it_takes(write):
    builder = Builder(write(CONTENT).parent)

    def build(*lines):
        settings = {"type": "table", "path": "table.csv", "target": "y", "encoding": "cp1250"}
        return builder.build("distribution", settings | tomllib.loads("\n".join(lines)), "it")

    with pytest.raises(ValueError, match="looks like a code") as refusal:
        build()
    missing = re.search(r"missing=.*\}\]", str(refusal.value))[0]
    with pytest.raises(ValueError, match=r'group="store_id".*group=false'):
        build(missing)
    assert build(missing, "group=false").x.shape == (11, 1)
    assert build(missing, 'include=["store_id"]').x.shape == (11, 2)
    assert len(np.unique(build(missing, 'group="store_id"').groups)) == 4
