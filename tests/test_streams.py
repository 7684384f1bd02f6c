import io
import signal
import sys

import pytest

import jaxstab as js
from jaxstab import streams


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no timer to interrupt with")
def test_an_interrupt_does_not_print_a_line_twice(tmp_path):
    path, number = tmp_path / "printed", 0
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with path.open("w") as file, streams.text_stream(file.fileno()) as stream:
            for _ in range(200):
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.0005)
                    while True:
                        print(f"<{(number := number + 1)}>", file=stream, flush=True)
                except KeyboardInterrupt:
                    pass
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    lines = path.read_text().replace("<", " <").split()
    assert lines
    assert len(set(lines)) == len(lines)


TEXT, IN_CP1252 = "ρ ≥ 10⁻⁶ ± 2 in Köln, 東", "rho >= 10^-6 ± 2 in Köln, \\u6771"


@pytest.mark.parametrize(("encoding", "shown"), [("cp1252", IN_CP1252), ("utf-8", TEXT)])
def test_text_is_spelt_as_a_pipe_can_take_it(tmp_path, monkeypatch, encoding, shown):
    with (tmp_path / "printed").open("w", encoding=encoding) as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        print(streams.encodable(TEXT), flush=True)
        with streams.text_stream(pipe.fileno()) as stream:
            print(TEXT, file=stream)
    assert (tmp_path / "printed").read_text(encoding).splitlines() == [shown, shown]


def test_a_bound_can_be_printed_into_a_pipe(monkeypatch):
    experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), 10)
    bound = js.bounds.applicable(experiment)[0]
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert " <= " in str(bound)


def test_a_console_is_written_through_the_class_that_python_picks_for_it(monkeypatch):
    console = io.BytesIO()  # stands for the class that `open` returns on a Windows console
    monkeypatch.setattr(streams, "open", lambda *_, **__: console, raising=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "utf-8"))
    print(TEXT, end="", file=(stream := streams.text_stream(1)))
    stream.flush()
    assert console.getvalue().decode() == TEXT
