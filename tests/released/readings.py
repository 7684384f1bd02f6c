"""What a user can read from a result, as JSON, and whether a later release still gives it."""

import html
import math
import re
from collections.abc import Mapping

import jax
import pandas as pd
import pytest

import jaxstab as js

_FIELDS = {
    js.Estimate: "value low high stderr trials failed kind method undefined guaranteed",
    js.bounds.Bound: "quantity name source value side applies vacuous failure always",
    js.Witness: "x y index replacement_x replacement_y test_x test_y on weights",
}


def read(reader, result):
    """`reader` is an expression in `it`, as a user would write it."""
    return plain(eval(reader, {"it": result, "printed": printed, "rows": rows, "said": said}))


def printed(thing):
    """Its words may change, and it may show more, or keep some for its HTML."""
    shown = f"{thing} {html.unescape(thing.to_html()) if hasattr(thing, 'to_html') else ''}"
    if isinstance(thing, js.Result):  # a mean with an open interval was printed to four digits
        shown += "".join(f" {each.value:.4g}" for each in thing.values() if each.high == math.inf)
    return set(re.findall(r"-?\d+(?:[.,]\d+)*(?:e[-+]\d+)?", shown))


def said(notes):
    return {str(note) for note in notes}


def rows(result):
    """By their labels, so that a later release may add some."""
    found = {}
    for row in result.to_rows():
        labels = [str(row[key]) for key in ("learner", "minus", "quantity") if key in row]
        found.setdefault(", ".join(labels), []).append(row)
    return {labels: pd.DataFrame(alike) for labels, alike in found.items()}


def model_of(fitted):
    return plain({"model": jax.tree.leaves(fitted.model), "fingerprint": fitted.fingerprint})


def plain(thing):
    if isinstance(thing, set):
        return {"at least": sorted(thing)}
    if isinstance(thing, pd.DataFrame):
        index = {} if isinstance(thing.index, pd.RangeIndex) else {"index": thing.index.tolist()}
        return plain(index | thing.to_dict("list"))
    if isinstance(thing, Mapping):
        return {str(key): plain(value) for key, value in thing.items()}
    if type(thing) in _FIELDS:
        return {name: plain(getattr(thing, name)) for name in _FIELDS[type(thing)].split()}
    if hasattr(thing, "tolist"):
        return plain(thing.tolist())
    if isinstance(thing, list | tuple):
        return [plain(each) for each in thing]
    if isinstance(thing, float):
        return float(f"{thing:.7g}")
    return thing


def assert_holds(now, released, place="", tolerance=1e-5):
    """All that was released is still there. There may be further keys."""
    if isinstance(released, dict) and "at least" in released:
        assert set(released["at least"]) - set(now["at least"]) == set(), place
    elif isinstance(released, dict) and {"row", "point", "screened"} <= released.keys():
        _assert_same_ranking(now, released, place)
    elif isinstance(released, dict):
        assert released.keys() - now.keys() == set(), place
        for key, value in released.items():
            assert_holds(now[key], value, f"{place}[{key!r}]", tolerance)
    elif isinstance(released, list):
        assert len(now) == len(released), place
        for index, pair in enumerate(zip(now, released, strict=True)):
            assert_holds(*pair, f"{place}[{index}]", tolerance)
    elif isinstance(released, float):
        assert now == pytest.approx(released, tolerance, tolerance / 10, nan_ok=True), place
    else:
        assert now == released, place


def _assert_same_ranking(now, released, place):
    """Of the pairs that tied for the last place, a release took any that its processor did."""
    sizes = [sorted(map(abs, each["screened"])) for each in (now, released)]
    assert_holds(*sizes, place)
    ours, theirs = (
        {str((pair.pop("row"), pair.pop("point"))): pair for pair in records}
        for records in (pd.DataFrame(each).to_dict("records") for each in (now, released))
    )
    lost = {
        key for key in theirs.keys() - ours.keys() if abs(theirs[key]["screened"]) == sizes[1][0]
    }
    assert_holds(ours, {key: theirs[key] for key in theirs.keys() - lost}, place)
