"""Which workers a cluster has, and what to do while it has none."""

import time
import uuid
import warnings
from typing import Any

from jaxstab.engine.cluster.connection import lost

SECONDS_PER_LOOK = 0.25
_SECONDS_BEFORE_WARNING = 30.0
_SECONDS_TO_SUBMIT = 300.0  # for a new cluster to ask its batch system for jobs
_ADVICE = (
    "cluster.scale() does not replace a job that has ended, and cluster.adapt(minimum_jobs=N, "
    "maximum_jobs=N) does."
)


class Roster:
    """The workers, by address, as of the last look.

    Attributes:
        present: All that the scheduler knows.
        running: Those of them that are not starting, paused or retiring.
    """

    def __init__(self, client: Any) -> None:
        self._client = client
        self.present: set[str] = set()
        self.running: list[str] = []
        self._due = 0.0
        self._last_seen, self._ever_seen, self._warned = time.monotonic(), False, False
        self._demand: Any = None

    def look(self) -> None:
        """Ask the scheduler, unless that was just done.

        Raises:
            ConnectionError: If it is gone, or has no workers and will get none.
        """
        client = self._client
        if client.status != "running":
            raise lost()
        if time.monotonic() < self._due:
            return
        try:
            running = client.sync(client.scheduler.ncores_running)
            self.present = set(client.nthreads())
        except OSError:
            raise lost() from None
        self.running = [worker for worker in running if worker in self.present]
        self._due = time.monotonic() + SECONDS_PER_LOOK
        if self.running:
            self._last_seen, self._ever_seen, self._warned = time.monotonic(), True, False
            self.close()
        else:
            self._wait(time.monotonic() - self._last_seen)

    def close(self) -> None:
        if self._demand is not None:
            self._demand.release()
            self._demand = None

    def _wait(self, seconds: float) -> None:
        if self._demand is None:  # a waiting task makes an adaptive cluster grow
            self._demand = self._client.submit(int, key=f"jaxstab_wait-{uuid.uuid4().hex}")
        if self._demand.status == "error":  # by the scheduler's own no-workers-timeout
            raise ConnectionError(
                "The Dask cluster has had no workers for as long as its no-workers-timeout allows. "
                "A stored sweep resumes where it stopped."
            )
        if (self._ever_seen or seconds > _SECONDS_TO_SUBMIT) and self._has_ended():
            raise ConnectionError(
                "All workers of the Dask cluster have ended, perhaps at their time limit, and no "
                f"more are queued. {_ADVICE} A stored sweep resumes where it stopped."
            )
        if seconds > _SECONDS_BEFORE_WARNING and not self._warned:
            self._warned = True
            state = "only paused workers, short of memory," if self.present else "no workers"
            warnings.warn(
                f"The Dask cluster has had {state} for {seconds:.0f} seconds. Still waiting. If "
                f"its jobs are no longer queued, see their logs. {_ADVICE}",
                UserWarning,
                stacklevel=1,
            )

    def _has_ended(self) -> bool:
        """Whether the cluster is of a fixed size, and has written off all the jobs it asked for."""
        import distributed

        cluster = self._client.cluster
        is_fixed = isinstance(cluster, distributed.SpecCluster) and cluster._adaptive is None
        return is_fixed and bool(cluster.plan) and not cluster.requested and not self.present
