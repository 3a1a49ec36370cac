import io
import logging
import sys

from dctgpu import Progress
from dctgpu.cli.progress import format_progress, show_progress
from dctgpu.execution.progress import TransferTracker


def test_progress_shows_the_rate_and_the_remaining_time():
    progress = Progress(done=1000, total=7000, rate=50.0)
    assert format_progress(progress) == "1,000 of 7,000 residues, 50/s, 0:02:00 left"


def test_a_transfer_shows_its_file_and_counts_only_this_run_in_its_rate(monkeypatch):
    lines = []
    tracker = TransferTracker(lambda progress: lines.append(format_progress(progress)))
    for seconds, byte_count in ((5, 4_000_000), (7, 6_000_000), (8, 0), (9, 500_000)):
        with monkeypatch.context() as patch:
            patch.setattr("time.monotonic", lambda seconds=seconds: seconds)
            tracker.report_bytes("pdb.gz", byte_count, 9_000_000)
    assert lines[1] == "pdb.gz: 6.0 MB of 9.0 MB, 1.0 MB/s, 0:00:03 left"
    assert lines[3] == "pdb.gz: 500.0 kB of 9.0 MB, 500.0 kB/s, 0:00:17 left"


def test_a_warning_erases_the_bar_before_it_is_printed(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    handler = logging.StreamHandler(terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(logging.getLogger("dctgpu"), "handlers", [handler])
    with show_progress(quiet=False) as update_bar:
        update_bar(Progress(1, 2, 1.0))
        logging.getLogger("dctgpu").warning("retrying")
    assert "\x1b[2Kretrying\n" in terminal.getvalue()
    assert handler.stream is terminal
