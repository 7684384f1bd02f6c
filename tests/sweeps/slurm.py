"""A stand-in for Slurm: `sbatch`, `scancel`, and a thread that runs the queue on this machine.

As in Slurm, a job gets the environment that `sbatch` had, waits until there is room for it, and is
sent SIGTERM at its time limit and SIGKILL soon after.
"""

import collections
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from typing import NamedTuple

_SBATCH = """#!{python} -S
import json, os, pathlib, sys
job = {{"script": pathlib.Path(sys.argv[-1]).read_text(), "env": {{**os.environ}}}}
draft = pathlib.Path({spool!r}, f"{{os.getpid()}}.draft")
draft.write_text(json.dumps(job))
draft.rename(draft.with_suffix(".job"))
print("Submitted batch job", os.getpid())
"""
_SCANCEL = '#!/bin/sh\ntouch "{spool}/$1.cancelled"\n'


class Job(NamedTuple):
    id: str
    script: str
    environment: dict[str, str]


class Slurm:
    """Within `with`, it runs `room` jobs at a time. Put `folder` on the PATH."""

    def __init__(self, folder, room=2):
        self.folder, self._room = folder, room
        self.started, self.statuses = 0, []
        self.running, self._queue = {}, collections.deque()
        self.time_is_up = lambda: False  # once it holds, the jobs that are running then are ended
        self._closing, self._thread = threading.Event(), threading.Thread(target=self._serve)
        folder.mkdir()
        for name, text in {"sbatch": _SBATCH, "scancel": _SCANCEL}.items():
            (folder / name).write_text(text.format(python=sys.executable, spool=str(folder)))
            (folder / name).chmod(0o755)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *ending):
        self._closing.set()
        self._thread.join()
        self._end([*self.running])

    def _serve(self):
        while not self._closing.wait(0.05):
            for file in sorted(self.folder.glob("*.job")):
                self._queue += _tasks(file.stem, **json.loads(file.read_text()))
                file.unlink()
            if self.time_is_up():
                self.time_is_up = lambda: False
                self._end([*self.running])
            self._end([p for p, job in self.running.items() if self._is_over(job, p)])
            while self._queue and len(self.running) < self._room:
                if not self._is_over(job := self._queue.popleft()):
                    self._start(job)

    def _is_over(self, job, process=None):
        ended = process is not None and process.poll() is not None
        return ended or (self.folder / f"{job.id}.cancelled").exists()

    def _start(self, job):
        self.started += 1
        script = self.folder / f"{self.started}.sh"
        script.write_text(job.script)
        script.chmod(0o755)
        with script.with_suffix(".out").open("w") as log:
            options = {"stdout": log, "stderr": log, "start_new_session": True}
            self.running[subprocess.Popen([script], env=job.environment, **options)] = job

    def _end(self, processes):
        for number in (signal.SIGTERM, signal.SIGKILL) if processes else ():
            for process in processes:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, number)
            time.sleep(0.1)
        for process in processes:
            self.statuses.append(process.wait())
            del self.running[process]


def _tasks(number, script, env):
    options = " ".join(re.findall(r"^#SBATCH (.*)", script, re.MULTILINE))
    env |= {"SLURM_JOB_ID": number}
    if "--gres=gpu:1" in options:
        env |= {"CUDA_VISIBLE_DEVICES": "0"}
    if array := re.search(r"--array=(\d+)-(\d+)", options):
        tasks = range(int(array[1]), int(array[2]) + 1)
        return [Job(number, script, env | {"SLURM_ARRAY_TASK_ID": str(task)}) for task in tasks]
    return [Job(number, script, env)]
