"""Large databases for timings. Their vectors are real ones, interpolated in pairs, plus noise."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from dctgpu import Database
from dctgpu.alignment.residue_types import AMINO_ACIDS
from dctgpu.core.config import VECTOR_NORM
from dctgpu.core.intervals import create_list_array
from dctgpu.core.proteins import PROFILE_COLUMN, SCORE_BIAS_ARRAY, Proteins
from dctgpu.core.ragged import create_binary_array
from dctgpu.database.compact import ChunkContents, write_new_database
from dctgpu.database.records import RECORD_SCHEMA
from dctgpu.heads.structure import STRUCTURE_DIM

CHUNK_SEGMENTS = 40_000
PROTEIN_LENGTH = 150
INTERPOLATION_WEIGHT = 0.3
NOISE_STD = 8


def write_synthetic_database(
    path: Path, source: Path, segment_count: int, segments_per_protein: int, seed: int
) -> Path:
    """Write a database to `path`, with the settings of `source` and vectors derived from it."""
    database = Database(source)
    generator = torch.Generator().manual_seed(seed)
    rng = np.random.default_rng(seed)
    source_columns = database.take(np.array([0])).table.column_names
    real_arrays = database.read_block(database.blocks[0], (), ["dct", "structure"]).arrays
    real_fingerprints = torch.from_numpy(real_arrays["dct"]).float()
    real_vectors = torch.from_numpy(real_arrays["structure"]).float()
    noise = torch.randn(CHUNK_SEGMENTS, STRUCTURE_DIM, generator=generator)

    def create_arrays(row_count: int) -> dict[str, np.ndarray]:
        first_rows = torch.randint(len(real_vectors), (row_count,), generator=generator)
        second_rows = torch.randint(len(real_vectors), (row_count,), generator=generator)
        noise_rows = torch.randint(len(noise), (row_count,), generator=generator)

        def interpolate(real: Tensor) -> Tensor:
            values = real[first_rows].lerp_(real[second_rows], INTERPOLATION_WEIGHT)
            return values.add_(noise[noise_rows, : real.shape[1]], alpha=NOISE_STD)

        vectors = normalize(interpolate(real_vectors)).mul_(VECTOR_NORM)
        return {
            "dct": interpolate(real_fingerprints).clamp_(0, 127).to(torch.int8).numpy(),
            "structure": vectors.clamp_(-127, 127).to(torch.int8).numpy(),
            "size": np.full(row_count, PROTEIN_LENGTH, np.int32),
            SCORE_BIAS_ARRAY: np.zeros(row_count, np.int32),
        }

    def generate_chunks() -> Iterator[ChunkContents]:
        for start in range(0, segment_count, CHUNK_SEGMENTS):
            stop = min(start + CHUNK_SEGMENTS, segment_count)
            offsets = np.arange(0, stop - start + 1, segments_per_protein)
            segments = create_list_array(offsets, pa.repeat(f"1-{PROTEIN_LENGTH}", stop - start))
            records = _create_records(
                start // segments_per_protein, stop // segments_per_protein, rng
            )
            table = records.append_column("segments", segments)
            if PROFILE_COLUMN in source_columns:
                codes = rng.integers(256, size=len(table) * PROTEIN_LENGTH, dtype=np.uint8)
                table = table.append_column(PROFILE_COLUMN, _split_into_proteins(codes))
            yield ChunkContents(Proteins(table, offsets, create_arrays(stop - start)))

    write_new_database(path, database.config, database.head, generate_chunks())
    return path


def _split_into_proteins(values: np.ndarray) -> pa.Array:
    return create_binary_array(values, np.arange(0, len(values) + 1, PROTEIN_LENGTH))


def _create_records(start: int, stop: int, rng: np.random.Generator) -> pa.Table:
    """Records with random sequences, whose indices serve as their ids and as both of their keys."""
    indices = np.arange(start, stop, dtype=np.uint64)
    ids = pa.array(indices).cast(pa.string())
    descriptions = pa.repeat("", len(indices))
    letters = np.frombuffer(AMINO_ACIDS.encode(), np.uint8)
    sequences = _split_into_proteins(rng.choice(letters, len(indices) * PROTEIN_LENGTH))
    lengths = np.full(len(indices), PROTEIN_LENGTH)
    return pa.table([ids, descriptions, sequences, lengths, indices, indices], schema=RECORD_SCHEMA)
