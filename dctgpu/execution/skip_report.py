"""Counts skipped records by category, and names the first few of each."""

import logging
from collections import Counter

from dctgpu.formats.fasta_records import Record, format_location

log = logging.getLogger(__name__)

MAX_EXAMPLES_PER_CATEGORY = 3


class SkipReport:
    """The skipped records of one input. A category is the text of a reason up to its colon."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._examples: list[str] = []

    def add_record(self, record: Record, reason: str) -> None:
        category = reason.partition(":")[0]
        self.counts[category] += 1
        if self.counts[category] <= MAX_EXAMPLES_PER_CATEGORY:
            location = format_location(record.file, record.record_number, record.id)
            self._examples.append(f"{location} is skipped: {reason}")

    def log_summary(self) -> None:
        for example in self._examples:
            log.warning("%s", example)
        if self.counts.total() > 1:
            counts = "; ".join(f"{category}: {count:,}" for category, count in self.counts.items())
            log.warning("records skipped: %s (%s)", f"{self.counts.total():,}", counts)
