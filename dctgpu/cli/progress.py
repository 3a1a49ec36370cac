"""Progress on standard error: a bar on a terminal, and a periodic line in a log file."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TextIO

from dctgpu.execution.progress import Progress, ProgressCallback

LOG_INTERVAL_SECONDS = 60


def format_progress(progress: Progress) -> str:
    """Return a line such as `1,000 of 7,000 residues, 50/s, 0:02:00 left`."""
    seconds_left = progress.seconds_left
    remaining = "" if seconds_left is None else f", {timedelta(seconds=round(seconds_left))} left"
    if progress.file:
        total = f" of {format_bytes(progress.total)}" if progress.total else ""
        rate = format_bytes(progress.rate)
        return f"{progress.file}: {format_bytes(progress.done)}{total}, {rate}/s{remaining}"
    total = f" of {progress.total:,}" if progress.total else ""
    return f"{progress.done:,}{total} residues, {progress.rate:,.0f}/s{remaining}"


def format_bytes(byte_count: float) -> str:
    """Return a size such as `8.8 GB`."""
    from rich.filesize import decimal

    return decimal(round(byte_count))


@contextmanager
def show_progress(quiet: bool, prints_rows: bool = False) -> Iterator[ProgressCallback | None]:
    """Yield a `progress=` callback, or None if `quiet`.

    If the command `prints_rows` to the same terminal there is no bar, which would overwrite them.
    """
    if quiet:
        yield None
    elif sys.stderr.isatty() and not (prints_rows and sys.stdout.isatty()):
        with _show_progress_bar() as update_bar:
            yield update_bar
    else:
        yield _create_line_printer()


def _create_line_printer() -> ProgressCallback:
    last_print_time = time.monotonic()

    def print_line(progress: Progress) -> None:
        nonlocal last_print_time
        if time.monotonic() - last_print_time >= LOG_INTERVAL_SECONDS:
            last_print_time = time.monotonic()
            print(format_progress(progress), file=sys.stderr, flush=True)

    return print_line


@contextmanager
def _show_progress_bar() -> Iterator[ProgressCallback]:
    import rich.console
    import rich.progress

    progress_bar = rich.progress.Progress(
        rich.progress.BarColumn(bar_width=20),
        rich.progress.TextColumn("{task.description}", markup=False),
        console=rich.console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    terminal = sys.stderr
    task_id = progress_bar.add_task("", total=None)

    def update_bar(progress: Progress) -> None:
        description = format_progress(progress)
        progress_bar.tasks[0].total = progress.total  # `update` cannot set it back to None
        progress_bar.update(task_id, completed=progress.done, description=description)
        if not progress_bar.live.is_started:
            progress_bar.start()  # not earlier, or it would hide the model's download
            _replace_log_stream(terminal, sys.stderr)  # rich's proxy, which prints above the bar

    try:
        yield update_bar
    finally:
        _replace_log_stream(sys.stderr, terminal)
        progress_bar.stop()


def _replace_log_stream(old_stream: TextIO, new_stream: TextIO) -> None:
    for handler in logging.getLogger("dctgpu").handlers:
        if isinstance(handler, logging.StreamHandler) and handler.stream is old_stream:
            handler.setStream(new_stream)
