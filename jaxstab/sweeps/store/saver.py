"""Takes trials as they finish, and saves them on a thread that no compilation holds up."""

import collections
import threading
from typing import Any

from jaxstab.sweeps.store import parts
from jaxstab.sweeps.store.folder import Store
from jaxstab.sweeps.store.parts import CellTrials

SECONDS_BETWEEN_SAVES = 5.0
_VALUES_PER_PART = 2**21


class Saver:
    """Within `with`, what is added reaches the store within seconds. Leaving saves the rest."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: collections.deque[CellTrials] = collections.deque()
        self._added = self._taken = 0  # values; each count has one writer, so neither needs a lock
        self._wake = threading.Event()
        self._closing = False
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._keep_saving, name="jaxstab-saver")

    def __enter__(self) -> "Saver":
        self._thread.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join()
        self.check()

    def add(self, block: CellTrials) -> None:
        # A copy, since a view would keep the kernel's whole buffer alive.
        self._waiting.append(block._replace(values=block.values.copy()))
        self._added += block.values.size
        if self._added - self._taken >= _VALUES_PER_PART:
            self._wake.set()

    def check(self) -> None:
        """Raise what stopped the saving, so that no more is computed only to be lost."""
        if self._failure is not None:
            raise self._failure

    def _keep_saving(self) -> None:
        try:
            while not self._closing:
                self._wake.wait(SECONDS_BETWEEN_SAVES)
                self._wake.clear()
                self._save()
            self._save()
        except Exception as error:
            self._failure = error

    def _save(self) -> None:
        by_columns = collections.defaultdict(list)
        for _ in range(len(self._waiting)):
            block = self._waiting.popleft()
            by_columns[block.columns].append(block)
            self._taken += block.values.size
        for blocks in by_columns.values():
            self._store.add(*parts.encode(blocks))
