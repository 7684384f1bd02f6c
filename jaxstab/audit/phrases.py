"""The pieces that an audit's report is made of."""

import dataclasses
import math
from collections.abc import Sequence

from jaxstab.questions.ranking import cell
from jaxstab.stats.estimate import Estimate


@dataclasses.dataclass(frozen=True)
class Section:
    """A title, sentences, and perhaps a table."""

    title: str
    sentences: Sequence[str]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()


def interval(estimate: Estimate) -> str:
    if estimate.undefined and math.isnan(estimate.value):
        return "undefined"
    failed = estimate.failed if estimate.failed < estimate.trials else 0
    counts = {"failed": failed, "undefined": estimate.undefined}
    lost = (f" ({count:,} {why})" for why, count in counts.items() if count)
    return cell(estimate) + "".join(lost)


def percent(share: float) -> str:
    return f"{number(100 * share)}%"


def number(value: float) -> str:
    """Three digits, without an exponent at everyday sizes."""
    if math.isnan(value):
        return "undefined"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
