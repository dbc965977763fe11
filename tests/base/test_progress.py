"""The progress line shows on a terminal, even while the work reports nothing."""

import io
import threading

import pytest

from mcesid.base.progress import progress_bar, working

PATIENCE = 30  # seconds


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.was_written = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if text.strip():
            self.was_written.set()
        return super().write(text)


@pytest.mark.parametrize(
    "work", [lambda: working("waiting"), lambda: progress_bar("waiting", 3, None)]
)
def test_a_line_appears_during_one_long_step(monkeypatch, work):
    terminal = Terminal()
    monkeypatch.setattr("sys.stderr", terminal)
    with work():
        assert terminal.was_written.wait(PATIENCE)
    assert "waiting" in terminal.getvalue()


def test_nothing_is_written_off_a_terminal(capsys):
    threads = threading.active_count()
    with working("waiting") as on_progress:
        on_progress("a stage")
        assert threading.active_count() <= threads + 1  # tqdm may start its monitor
    assert capsys.readouterr().err == ""
