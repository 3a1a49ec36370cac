"""Seeded null sequences, which are unrelated to real domains."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from Bio.Data.CodonTable import standard_dna_table
from Bio.Seq import translate

DISORDER_RESIDUES = "SPEQKNDGT"
MIN_DISORDER_FRACTION = 0.75
COIL_CORE_RESIDUES = "LIVMAN"
COIL_SURFACE_RESIDUES = "EKQRDNSA"
COIL_LENGTH = 56  # eight heptads
MIN_COIL_SCORE = 0.72
MIN_NULL_LENGTH = 30

_CODONS = defaultdict(list)
for _codon, _residue in standard_dna_table.forward_table.items():
    _CODONS[_residue].append(_codon)


def sample_region(sequence: str, rng: random.Random, max_length: int) -> str:
    """Return a random region, whose length is log-uniform from `MIN_NULL_LENGTH` to `max_length`."""
    length = round(MIN_NULL_LENGTH * (max_length / MIN_NULL_LENGTH) ** rng.random())
    start = rng.randint(0, max(len(sequence) - length, 0))
    return sequence[start : start + length]


def shuffle_region(sequence: str, rng: random.Random) -> str:
    region = sample_region(sequence, rng, 400)
    return "".join(rng.sample(region, len(region)))


def reverse_region(sequence: str, rng: random.Random) -> str:
    return sample_region(sequence, rng, 400)[::-1]


def translate_wrong_frame(sequence: str, rng: random.Random) -> str:
    """Return the longest ORF in a wrong frame of a random back-translation."""
    dna = "".join(rng.choice(_CODONS[residue]) for residue in sequence if residue in _CODONS)
    antisense = dna[::-1].translate(str.maketrans("ACGT", "TGCA"))
    frame = rng.choice([dna[1:], dna[2:], antisense, antisense[1:], antisense[2:]])
    return max(translate(frame[: len(frame) // 3 * 3]).split("*"), key=len)[:300]


def _mark_residues(sequence: str, residues: str) -> np.ndarray:
    return np.isin(list(sequence), list(residues)).astype(float)


def find_disordered_region(sequence: str, rng: random.Random) -> str:
    """Return the window that is richest in disorder-promoting residues, if it is rich enough."""
    length = min(rng.randint(40, 140), len(sequence))
    counts = np.convolve(_mark_residues(sequence, DISORDER_RESIDUES), np.ones(length), "valid")
    start = int(counts.argmax())
    is_disordered = counts[start] >= MIN_DISORDER_FRACTION * length
    return sequence[start : start + length] if is_disordered else ""


def find_coiled_coil(sequence: str, rng: random.Random) -> str:
    """Return the region around the best heptad pattern, if that is strong enough."""
    if len(sequence) < COIL_LENGTH:
        return ""
    is_core = np.isin(np.arange(COIL_LENGTH) % 7, (0, 3))
    core = np.correlate(_mark_residues(sequence, COIL_CORE_RESIDUES), is_core / is_core.sum())
    surface = np.correlate(
        _mark_residues(sequence, COIL_SURFACE_RESIDUES), ~is_core / (~is_core).sum()
    )
    breakers = np.correlate(_mark_residues(sequence, "PG"), np.ones(COIL_LENGTH))
    scores = np.minimum(core, surface) - 0.05 * breakers
    start = int(scores.argmax())
    flank = rng.randint(0, 25)
    region = sequence[max(start - flank, 0) : start + COIL_LENGTH + flank]
    return region if scores[start] >= MIN_COIL_SCORE else ""


def create_nulls(
    proteins: Mapping[str, str], domains: Mapping[str, str], seed: int
) -> Iterator[tuple[str, str]]:
    """Yield records named `KIND:SOURCE_ID`, with the kinds in turn, each source once for a kind.

    `domains` supply the fragments, which are unrelated only to domains of other classes.
    """
    generators: dict[str, Callable[[str, random.Random], str]] = {
        "shuffled": shuffle_region,
        "reversed": reverse_region,
        "fragment": partial(sample_region, max_length=100),
        "wrong_frame": translate_wrong_frame,
        "disordered": find_disordered_region,
        "coiled_coil": find_coiled_coil,
    }

    def generate_records(kind: str) -> Iterator[tuple[str, str]]:
        rng = random.Random(f"{kind} {seed}")
        sources = domains if kind == "fragment" else proteins
        for name in rng.sample(list(sources), len(sources)):
            sequence = generators[kind](sources[name], rng)
            if len(sequence) >= MIN_NULL_LENGTH:
                yield f"{kind}:{name}", sequence

    streams = [generate_records(kind) for kind in generators]
    while records := [record for stream in streams if (record := next(stream, None))]:
        yield from records
