"""An error as text, which can be stored or sent where the error itself may not pickle."""

import traceback


def explain(error: BaseException) -> str:
    """One line that says what went wrong, and then the traceback."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    # XLA wraps an error in a callback in that callback's traceback, which ends with the cause.
    cause = lines[-1] if "Traceback (most recent call last)" in str(error) else None
    summary = cause or f"{type(error).__name__}: {lines[0]}"
    return f"{summary}\n\n{''.join(traceback.format_exception(error))}"
