"""Counts a job's residues or bytes, and reports them to the user's callback."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """The argument of a `progress=` callback.

    Attributes:
        done: Residues processed, including those of earlier runs.
        total: Residues of the whole job. An estimate until the input has been read; None for a
            long pipe.
        rate: Residues per second in this run.
        file: The file that `download` is transferring, whose bytes are then counted instead of
            residues; else None.
    """

    done: int
    total: int | None
    rate: float
    file: str | None = None

    @property
    def seconds_left(self) -> float | None:
        """The estimated remaining time; None while the total or the rate is unknown."""
        if not self.total or not self.rate:
            return None
        return max(self.total - self.done, 0) / self.rate


ProgressCallback = Callable[[Progress], object]


class ProgressTracker:
    """Accumulates residue counts into `Progress` reports.

    Args:
        callback: Receives each report.
        get_total: Returns the current estimate of `Progress.total`.
    """

    def __init__(
        self, callback: ProgressCallback | None, get_total: Callable[[], int | None]
    ) -> None:
        self.computed_residue_count = 0  # in this run
        self.reused_residue_count = 0  # from earlier runs
        self._callback = callback
        self._get_total = get_total
        self._start_time: float | None = None

    def add_residues(self, residue_count: int) -> None:
        """Add computed residues. The first call starts the clock, after the model has loaded."""
        now = time.monotonic()
        if self._start_time is None:
            self._start_time = now
        self.computed_residue_count += residue_count
        elapsed = now - self._start_time
        rate = self.computed_residue_count / elapsed if elapsed > 0 else 0.0
        if self._callback:
            done = self.reused_residue_count + self.computed_residue_count
            self._callback(Progress(done, self._get_total(), rate))


class TransferTracker:
    """Converts the byte counts of consecutive transfers to `Progress` reports for `callback`."""

    def __init__(self, callback: ProgressCallback | None) -> None:
        self._callback = callback
        self._file: str | None = None
        self._start_time = 0.0
        self._start_byte_count = 0
        self._byte_count = 0

    def report_bytes(self, file: str, byte_count: int, total: int | None) -> None:
        """Report that `byte_count` bytes of `file` are stored, including those of earlier runs."""
        now = time.monotonic()
        if file != self._file or byte_count < self._byte_count:  # a new or restarted transfer
            self._file = file
            self._start_time = now
            self._start_byte_count = byte_count
        self._byte_count = byte_count
        elapsed = now - self._start_time
        rate = (byte_count - self._start_byte_count) / elapsed if elapsed > 0 else 0.0
        if self._callback:
            self._callback(Progress(byte_count, total, rate, file))
