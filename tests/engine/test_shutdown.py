"""A quick exit skips no finalizer."""

import subprocess
import sys

import pytest

SCRIPT = """
import atexit, gc
atexit.register(lambda: print("quick" if gc.get_freeze_count() > 10_000 else "usual"))
import jaxstab as js
experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), 8)
js.run(experiment, js.measures.ParameterChange(), 50)
class Ending:
    def __del__(self, open=open):
        with open("log", "w") as file:
            file.write("kept")
def steps(Ending=Ending):
    try:
        yield
    finally:
        Ending()
cycle = []
cycle.append(cycle)
"""
ENDINGS = {
    "an open file": "log = open('log', 'w'); log.write('kept')",
    "a finalizer": "cycle.append(Ending())",
    "a generator": "cycle.append(steps()); next(cycle[-1])",
}


def exit_after(line, folder):
    command = [sys.executable, "-c", SCRIPT + line]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


@pytest.mark.slow
def test_a_plain_script_exits_quickly(tmp_path):
    assert exit_after("with open('log', 'w') as closed: pass", tmp_path) == "quick"


@pytest.mark.parametrize("line", ENDINGS.values(), ids=ENDINGS)
@pytest.mark.slow
def test_whatever_has_something_to_finish_gets_the_usual_exit(line, tmp_path):
    assert exit_after(line, tmp_path) == "usual"
    assert (tmp_path / "log").read_text() == "kept"
