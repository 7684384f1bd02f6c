import signal

import pytest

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
