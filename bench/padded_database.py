"""Large databases for timings: real sequences, padded with mutated copies. Nothing is embedded.

Each real sequence is the parent of a family. A parent's vectors are sums of random real vectors, and
a copy's vectors diverge from them as its sequence does. Profile codes are drawn for each amino acid.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from dctgpu import Database
from dctgpu.alignment.blosum import get_substitution_scores
from dctgpu.alignment.encoding import UNKNOWN_RESIDUE, encode_sequences
from dctgpu.alignment.residue_types import AMINO_ACIDS, encode_residues
from dctgpu.core.config import VECTOR_NORM
from dctgpu.core.intervals import create_list_array
from dctgpu.core.proteins import PROFILE_COLUMN, SCORE_BIAS_ARRAY, Proteins
from dctgpu.core.ragged import (
    Ints,
    compute_offsets,
    create_binary_array,
    expand_ragged,
    flatten_strings,
    gather_ragged,
)
from dctgpu.database.compact import ChunkContents, write_new_database
from dctgpu.database.records import RECORD_SCHEMA

Residues = NDArray[np.uint8]

BATCH_PROTEINS = 12_000  # about the chunk of a build on a GPU
DOMAIN_LENGTH = 115  # gives about as many segments per residue as RecCut does
IDENTITY_RANGE = (0.2, 0.9)  # of a copy to its parent
INDELS_PER_SUBSTITUTION = 0.03
VECTORS_PER_SUM = 4  # with fewer, synthetic vectors would outrank the real vectors' real homologs
SAMPLES_PER_LETTER = 256
LETTERS = np.frombuffer(f"{AMINO_ACIDS}X".encode(), np.uint8)


class FamilySynthesizer:
    """Creates proteins from `parents`, with the statistics of the embedded database `source`."""

    def __init__(self, source: Database, parents: Sequence[str]) -> None:
        self.source = source
        self.real = source.read([*RECORD_SCHEMA.names, "segments", PROFILE_COLUMN])
        self._rng = np.random.default_rng(0)
        self._real_vectors = torch.from_numpy(self.real.arrays["structure"]).float()
        self._real_vectors -= self._real_vectors.mean(0)
        self._residues, self._offsets = encode_sequences(pa.array(parents))
        domain_counts = np.rint(np.diff(self._offsets) / DOMAIN_LENGTH).clip(min=1).astype(np.int64)
        self._segment_offsets = compute_offsets(domain_counts + (domain_counts > 1))
        self._parent_terms = self._draw_terms(self._segment_offsets[-1])
        self._substitutes = self._sample_substitutes()
        self._codes = self._sample_codes()
        self._protein_count = 0

    def create_proteins(self, parents: Ints, identities: NDArray[np.float64]) -> Proteins:
        """Return a copy of each of `parents`; at the identity 1, the parent itself."""
        residues, residue_offsets = self._mutate_sequences(parents, identities)
        lengths = np.diff(residue_offsets)
        parent_rows, offsets = gather_ragged(self._segment_offsets, parents)
        starts, stops = _divide_into_segments(lengths, np.diff(offsets))
        bounds = [pa.array(positions).cast(pa.string()) for positions in (starts + 1, stops)]
        keys = np.arange(len(parents), dtype=np.uint64) + self._protein_count
        self._protein_count += len(parents)
        columns = [
            pa.array(keys).cast(pa.string()),
            pa.repeat("", len(parents)),
            create_binary_array(LETTERS[residues], residue_offsets),
            lengths,
            keys,
            keys,
        ]
        segments = create_list_array(offsets, pc.binary_join_element_wise(*bounds, "-"))
        codes = create_binary_array(self._draw_samples(self._codes, residues), residue_offsets)
        table = pa.table(columns, schema=RECORD_SCHEMA).append_column("segments", segments)
        real_rows = self._parent_terms[parent_rows, 0].numpy()
        arrays = {
            "size": (stops - starts).astype(np.int32),
            "dct": self.real.arrays["dct"][real_rows],
            "structure": self._create_vectors(parent_rows, identities.repeat(np.diff(offsets))),
            SCORE_BIAS_ARRAY: self.real.arrays[SCORE_BIAS_ARRAY][real_rows],
        }
        table = table.append_column(PROFILE_COLUMN, codes).cast(self.real.table.schema)
        return Proteins(table, offsets, arrays)

    def _mutate_sequences(
        self, parents: Ints, identities: NDArray[np.float64]
    ) -> tuple[Residues, Ints]:
        bounds = zip(self._offsets[parents], self._offsets[parents + 1], strict=True)
        residues = np.concatenate([self._residues[start:stop] for start, stop in bounds])
        offsets = compute_offsets(self._offsets[parents + 1] - self._offsets[parents])
        rates = (1 - identities).astype(np.float32).repeat(np.diff(offsets))
        draws = self._rng.random(len(residues), np.float32)
        residues = np.where(
            draws < rates, self._draw_samples(self._substitutes, residues), residues
        )
        # Half of the indels delete a residue, and half duplicate one.
        indel_rates = rates * np.float32(INDELS_PER_SUBSTITUTION)
        repeats = np.ones(len(residues), np.int64)
        repeats[draws < indel_rates] = 2
        repeats[draws < indel_rates / 2] = 0
        repeats[offsets[:-1]] = 1
        return residues.repeat(repeats), compute_offsets(np.add.reduceat(repeats, offsets[:-1]))

    def _create_vectors(self, parent_rows: Ints, identities: NDArray[np.float64]) -> np.ndarray:
        """A vector's cosine with its parent's is about the square root of their identity."""
        terms = torch.cat([self._parent_terms[parent_rows], self._draw_terms(len(parent_rows))], 1)
        weights = torch.from_numpy(np.stack([identities, 1 - identities], 1)).sqrt().float()
        sums = embedding_bag(
            terms,
            self._real_vectors,
            mode="sum",
            per_sample_weights=weights.repeat_interleave(VECTORS_PER_SUM, 1),
        )
        return normalize(sums).mul_(VECTOR_NORM).round_().clamp_(-127, 127).to(torch.int8).numpy()

    def _draw_terms(self, count: int) -> Tensor:
        shape = count, VECTORS_PER_SUM
        return torch.from_numpy(self._rng.integers(len(self._real_vectors), size=shape))

    def _draw_samples(self, samples: Residues, residues: Residues) -> Residues:
        """Return a random entry of `samples[residue]` for each of `residues`."""
        indices = self._rng.integers(SAMPLES_PER_LETTER, size=len(residues), dtype=np.uint16)
        return samples.ravel().take(indices + residues * np.uint16(SAMPLES_PER_LETTER))

    def _sample_substitutes(self) -> Residues:
        """Return other amino acids for each one, at the frequencies that BLOSUM62 implies."""
        residue_types = torch.from_numpy(encode_residues([AMINO_ACIDS]))
        half_bits = get_substitution_scores(residue_types[:, None], residue_types).numpy()
        weights = np.bincount(self._residues)[:UNKNOWN_RESIDUE] * np.exp2(half_bits / 2)
        np.fill_diagonal(weights, 0)
        samples = [
            self._rng.choice(len(row), SAMPLES_PER_LETTER, p=row / row.sum()) for row in weights
        ]
        return np.array([*samples, [UNKNOWN_RESIDUE] * SAMPLES_PER_LETTER], np.uint8)

    def _sample_codes(self) -> Residues:
        """Return real profile codes for each amino acid. Those of UNKNOWN_RESIDUE are never read."""
        residues, _ = encode_sequences(self.real.table["sequence"])
        codes, _ = flatten_strings(self.real.table[PROFILE_COLUMN])
        samples = [
            self._rng.choice(codes[residues == residue], SAMPLES_PER_LETTER)
            for residue in range(UNKNOWN_RESIDUE)
        ]
        return np.array([*samples, samples[0]])


def write_parents(path: Path, synthesizer: FamilySynthesizer, parents: Ints) -> None:
    """Write a database of the unchanged sequences `parents`."""
    proteins = synthesizer.create_proteins(parents, np.ones(len(parents)))
    source = synthesizer.source
    write_new_database(path, source.config, source.head, [ChunkContents(proteins)])


def write_padded_database(
    path: Path, synthesizer: FamilySynthesizer, weights: NDArray[np.float64], protein_count: int
) -> None:
    """Write the source's proteins, each parent, and copies of parents in proportion to `weights`."""
    rng = np.random.default_rng(0)
    copy_count = protein_count - len(synthesizer.real) - len(weights)
    copied_parents = rng.choice(len(weights), copy_count, p=weights / weights.sum())
    parents = np.append(np.arange(len(weights)), copied_parents)
    identities = np.append(np.ones(len(weights)), rng.uniform(*IDENTITY_RANGE, copy_count))
    order = rng.permutation(len(parents))

    def generate_chunks() -> Iterator[ChunkContents]:
        yield ChunkContents(synthesizer.real)
        for rows in np.array_split(order, max(len(order) // BATCH_PROTEINS, 1)):
            yield ChunkContents(synthesizer.create_proteins(parents[rows], identities[rows]))

    source = synthesizer.source
    write_new_database(path, source.config, source.head, generate_chunks())


def _divide_into_segments(lengths: Ints, segment_counts: Ints) -> tuple[Ints, Ints]:
    """Return the starts and stops of each protein's equal domains, and then of its whole chain."""
    protein_index, segment_index = expand_ragged(segment_counts)
    domain_counts = np.maximum(segment_counts - 1, 1)[protein_index]
    is_chain = segment_index == domain_counts
    starts = lengths[protein_index] * segment_index // domain_counts
    stops = lengths[protein_index] * (segment_index + 1) // domain_counts
    return np.where(is_chain, 0, starts), np.where(is_chain, lengths[protein_index], stops)
