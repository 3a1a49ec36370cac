"""Finds sequences that are nearly identical to, part of, or hold one of a set of others."""

from collections import Counter, defaultdict
from collections.abc import Iterable

KMER_LENGTH = 10
MIN_SHARED_FRACTION = 0.3  # of the shorter sequence's k-mers; that is about 89% identity


class NearDuplicateIndex:
    def __init__(self, sequences: Iterable[str]) -> None:
        self._lengths: list[int] = []
        self._sequences_by_kmer: defaultdict[str, list[int]] = defaultdict(list)
        for sequence in sequences:
            self.add_sequence(sequence)

    def add_sequence(self, sequence: str) -> None:
        for kmer in list_kmers(sequence, KMER_LENGTH):
            self._sequences_by_kmer[kmer].append(len(self._lengths))
        self._lengths.append(len(sequence))

    def __contains__(self, sequence: str) -> bool:
        kmers = list_kmers(sequence, KMER_LENGTH)
        counts = Counter(index for kmer in kmers for index in self._sequences_by_kmer.get(kmer, ()))
        return any(
            count >= MIN_SHARED_FRACTION * min(len(sequence), self._lengths[index])
            for index, count in counts.items()
        )


def list_kmers(sequence: str, length: int) -> set[str]:
    return {sequence[start : start + length] for start in range(len(sequence) - length + 1)}
