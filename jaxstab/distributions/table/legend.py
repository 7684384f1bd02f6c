"""What a table remembers of how its rows were given: names, labels, a frame's own columns."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import PyTree

from jaxstab.hosted.contents import Contents, Held
from jaxstab.identity.digests import Digested, digest


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Legend(Digested):
    """No trial reads it. What the host needs of it is in the table's `Originals`.

    Attributes:
        header: A frame with the features' names and dtypes, and no rows.
        index: What each row is known by: a frame's index, or its line in a file.
        contents: The features as they were given, unless `x` and `header` can rebuild them.
        unencoded: What `read_table` gave as its `frame`.
        labels: The user's own label for each class, if those are not 0, 1, 2, ….
        recoded: Whether `y` was given as numbers, and those are now in `labels`.
        implied: Whether that was done for one experiment, and so may be undone for another.
    """

    header: Any = None
    index: Any = None
    contents: Contents | None = None
    unencoded: Contents | None = None
    labels: tuple[Any, ...] | None = None
    recoded: bool = False
    implied: bool = False

    @functools.cached_property
    def digest(self) -> str:
        return digest([self.columns, repr(self.labels), self.recoded, self.implied])

    @property
    def columns(self) -> tuple[str, ...] | None:
        return None if self.header is None else tuple(map(str, self.header.columns))

    def replace(self, **changes: Any) -> "Legend":
        return dataclasses.replace(self, **changes)

    def given(self, x: PyTree) -> Contents | None:
        """The table's features as they were given, unless they were plain arrays."""
        if isinstance(x, Held):
            return x.contents
        if self.contents is not None or self.header is None:
            return self.contents
        import pandas as pd

        frame = pd.DataFrame(np.array(x), self.index).astype(dict(enumerate(self.header.dtypes)))
        return Contents(frame.set_axis(self.header.columns, axis=1))
