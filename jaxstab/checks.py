"""Argument checks whose messages name the cause and the fix. They raise `ValueError`."""

import difflib
import itertools
import math
import numbers
import reprlib
import sys
from collections.abc import Iterable, Mapping
from typing import Any

MOST_LEVELS = 32  # of lists and tables within one another


def whole_number(name: str, value: Any, *, least: int = 1, most: int | None = None) -> int:
    """`value` as an int. A whole float such as 1e6 is accepted."""
    _require_countable(name, value)
    if not _is_real(value) or not math.isfinite(value) or value != int(value):
        raise ValueError(f"{name} must be a whole number, not {reprlib.repr(value)}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least:,}, not {int(value)}.")
    if most is not None and value > most:
        given = f"{int(value):,}" if value < 1e21 else f"{value:.3g}"
        raise ValueError(f"{name} must be at most {most:,}, not {given}.")
    return int(value)


def real_number(
    name: str,
    value: Any,
    *,
    least: float = -math.inf,
    above: float = -math.inf,
    most: float = math.inf,
    below: float = math.inf,
) -> float:
    """`value` as a finite float within the given limits."""
    _require_countable(name, value)
    if not _is_real(value) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {reprlib.repr(value)}.")
    for holds, limit in (
        (value >= least, f"at least {least:g}"),
        (value > above, f"above {above:g}"),
        (value <= most, f"at most {most:g}"),
        (value < below, f"below {below:g}"),
    ):
        if not holds:
            raise ValueError(f"{name} must be {limit}, not {float(value):g}.")
    return float(value)


def proven(name: str, value: Any) -> float:
    """A constant that a theorem assumes. An estimate is refused: it proves nothing."""
    if hasattr(value, "stderr"):
        raise ValueError(
            f"{name} must be a proven constant, not an estimate. A sampled maximum is only a lower "
            "bound on the worst case, so a theorem that is fed one guarantees nothing."
        )
    return real_number(name, value, least=0)


def interval(name: str, value: Any) -> tuple[float, float]:
    """`value` as a pair (low, high), whose ends may be infinite."""
    is_pair = isinstance(value, tuple | list) and len(value) == 2 and all(map(_is_real, value))
    if not is_pair or not value[0] <= value[1]:
        raise ValueError(f"{name} must be a pair (low, high) with low ≤ high, not {value!r}.")
    for end in value:
        _require_countable(f"Each end of {name}", end)
    return float(value[0]), float(value[1])


def replicability_guarantee(tau: Any, rho: Any, delta: Any) -> tuple[float, float, float]:
    """rSTAT's tolerance τ, chance of disagreeing ρ, and chance of missing the tolerance δ."""
    tau = real_number("tau", tau, above=0, most=1)
    rho = real_number("rho", rho, above=0, most=1)
    delta = real_number("delta", delta, above=0, below=1)
    if rho <= 2 * delta:
        raise ValueError(f"rSTAT needs rho > 2·delta, but rho = {rho:g} and delta = {delta:g}.")
    return tau, rho, delta


def listed(name: str, values: Iterable[Any], most: int) -> list[Any]:
    """`values` as a list. No more than `most` are read, since they may have no end."""
    found = [*itertools.islice(values, most + 1)]
    if len(found) > most:
        raise ValueError(f"{name} must have at most {most:,} entries, and has more.")
    return found


def function(name: str, value: Any, signature: str) -> None:
    if not callable(value):
        raise ValueError(f"{name} must be a function, {signature}; got {type(value).__name__}.")


def flag(name: str, value: Any) -> bool:
    """`value` as a bool. Text such as "false" is refused, since it would count as true."""
    if value not in (True, False):
        raise ValueError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def one_of(name: str, value: Any, choices: Iterable[str]) -> str:
    """`value`, if it is among `choices`."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown {name} {value!r}. {suggestion(value, choices)}")
    return value


def suggestion(word: Any, choices: Iterable[str], *, most_listed: int = 20) -> str:
    """A sentence that offers the closest of `choices`, then lists them."""
    choices = list(choices)
    if not choices:
        return "There are none to choose from."
    folded = {choice.casefold(): choice for choice in choices}
    closest = difflib.get_close_matches(str(word).casefold(), folded, n=1)
    guess = f"Did you mean {folded[closest[0]]!r}? " if closest else ""
    more = ", …" if len(choices) > most_listed else ""
    return f"{guess}Choose from: {', '.join(map(repr, choices[:most_listed]))}{more}."


def instance(name: str, value: Any, kind: type, example: str) -> None:
    """Refuse a `value` that is not a `kind`, spotting a class passed without its brackets."""
    if isinstance(value, type) and issubclass(value, kind):
        raise ValueError(f"{name} is the class {value.__name__}; call it: {value.__name__}(…).")
    if not isinstance(value, kind):
        raise ValueError(
            f"{name} must be a {kind.__name__}, such as {example}; got {type(value).__name__}."
        )


def is_too_deep(value: Any) -> bool:
    """Whether it has so many levels that code which walks it might overflow the stack."""
    level: list[Any] = [[value]]
    for _ in range(MOST_LEVELS + 1):
        inner = (each.values() if isinstance(each, Mapping) else each for each in level)
        found = (part for each in inner for part in each)
        level = [*{id(p): p for p in found if isinstance(p, Mapping | list | tuple)}.values()]
    return bool(level)


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _require_countable(name: str, value: Any) -> None:
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise ValueError(f"{name} is far too large: it has over 300 digits.")


def _is_real(value: Any) -> bool:
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
