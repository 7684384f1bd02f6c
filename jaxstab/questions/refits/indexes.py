"""A frame's index, as saved refits hold it."""

import contextlib
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np


def plain(index: Any) -> dict[str, Any]:
    """A frame's index as arrays and text, which a file can hold."""
    levels = [index.get_level_values(level).infer_objects() for level in range(index.nlevels)]
    return {
        "levels": [_as_text(a) if a.dtype == object else a for a in map(np.asarray, levels)],
        "names": [each if isinstance(each, Integral | None) else str(each) for each in index.names],
        "kinds": ["date" if each.inferred_type == "date" else str(each.dtype) for each in levels],
    }


def restored(levels: list[np.ndarray], names: list[Any], kinds: Sequence[str] = ()) -> Any:
    """Release 0.2.0 saved no kinds."""
    import pandas as pd

    found = [pd.Index(each, name=name) for each, name in zip(levels, names, strict=True)]
    for at, kind in enumerate(kinds):
        with contextlib.suppress(TypeError, ValueError):  # a time zone without a name stays text
            if kind == "date":
                found[at] = pd.Index(pd.to_datetime(found[at]).date, name=names[at])
            elif kind.startswith(("datetime", "period")):
                found[at] = found[at].astype(kind)
    return pd.MultiIndex.from_arrays(found) if found[1:] else found[0]


def _as_text(labels: np.ndarray) -> np.ndarray:
    return np.array([e.decode(errors="replace") if type(e) is bytes else str(e) for e in labels])
