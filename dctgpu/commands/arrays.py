"""Vectors in and out as arrays: numpy, torch, CuPy, or any other library that supports DLPack."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from dctgpu.core.config import (
    DEFAULT_HIT_COUNT,
    FINGERPRINT_DIM,
    Runtime,
)
from dctgpu.core.errors import InputError, UsageError
from dctgpu.core.proteins import SCORE_BIAS_ARRAY, Proteins
from dctgpu.database.chunks import read_chunk
from dctgpu.database.reader import Database, open_database
from dctgpu.execution.chunk_reader import describe_skip_reason
from dctgpu.execution.inputs import ProteinSource, open_records
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.model_spec import ModelSpec, choose_head, create_embedding_config
from dctgpu.formats.arguments import create_type_error, validate_argument_types
from dctgpu.formats.fasta_records import format_location
from dctgpu.formats.text import PathLike
from dctgpu.heads.null_model import quantize_score_bias
from dctgpu.heads.structure import STRUCTURE_DIM
from dctgpu.retrieval.hit_table import HitTableBuilder
from dctgpu.retrieval.searcher import HitSearcher, SearchBackend
from dctgpu.retrieval.vector_space import Rank

DEFAULT_SEGMENT_SIZE = 150  # residues, for query vectors without `sizes`


class Embedder:
    """Keeps the model loaded between calls. With `like`, it takes that database's settings."""

    @validate_argument_types
    def __init__(
        self, like: PathLike | Database | None = None, *, runtime: Runtime = Runtime()
    ) -> None:
        database = None if like is None else open_database(like, unfinished=True)
        config = database.config if database else create_embedding_config(None, runtime)
        head = database.head if database else choose_head(None, config)
        self._loader = ModelLoader(ModelSpec(config, runtime, head, keep_resident=True))

    def __call__(self, sequences: ProteinSource) -> Proteins:
        """Embed every record, in order; a bad one is an error. A list's ids are 0, 1, 2...

        The result's `resident` tensors are still on the device.
        """
        records = list(chain.from_iterable(open_records(sequences, "sequences").read_batches()))
        for record in records:
            if reason := describe_skip_reason(record):
                location = format_location(record.file, record.record_number, record.id)
                raise InputError(f"{location}: {reason}")
        columns = {
            "id": pa.array([record.id for record in records]),
            "length": np.array([len(record.sequence) for record in records], np.int32),
            "sequence": pa.array([record.sequence for record in records]),
        }
        return self._loader.embed_records(pa.table(columns))


@validate_argument_types
def vectors(database: PathLike | Database, kind: Rank = "structure") -> Iterator[np.ndarray]:
    """Each chunk's (segments, width) int8 array, mapped from its file and not copied."""
    database = open_database(database, unfinished=False)
    stored_kinds = ("dct", "structure") if database.config.head else ("dct",)
    if kind not in stored_kinds:
        raise UsageError(f"{database.path} has no {kind} vectors")
    chunks = [chunk for chunk in database.manifest.chunks if chunk.protein_count]
    return (read_chunk(database.path, chunk, (), [kind]).arrays[kind] for chunk in chunks)


@validate_argument_types
def search_vectors(
    queries: Any,
    database: PathLike | Database,
    *,
    sizes: Sequence[int] | None = None,
    k: int = DEFAULT_HIT_COUNT,
    evalue: float = 10,
    engine: SearchBackend = "auto",
    runtime: Runtime = Runtime(),
) -> pa.Table:
    """Search with the rows of an int8 array: 512 wide for structure vectors, 480 for fingerprints.

    `query` in the result is the row index. `sizes` are the rows' residue counts, which TM-scores
    need. The other options are those of `search`.
    """
    if not hasattr(queries, "__dlpack__"):
        raise create_type_error("queries", "an int8 array that supports DLPack", queries)
    values = torch.from_dlpack(queries)
    rank = _identify_vectors(values)
    if not len(values) or (sizes is not None and len(sizes) != len(values)):
        raise UsageError("give at least one query, and one size for each if any")
    searcher = HitSearcher.from_options(
        open_database(database, unfinished=False), None, k, rank, evalue, engine
    )
    values = values.cpu().contiguous()
    size = np.array([DEFAULT_SEGMENT_SIZE] * len(values) if sizes is None else sizes, np.int32)
    arrays = {rank: values.numpy(), "size": size}
    if rank == "structure":
        assert searcher.scorer.null_model is not None
        score_bias = searcher.scorer.null_model.score_bias(values, torch.from_numpy(size))
        arrays[SCORE_BIAS_ARRAY] = quantize_score_bias(score_bias).numpy()
    proteins = Proteins(pa.table({}), np.arange(len(values) + 1), arrays)
    tm_columns = ["tm_score"] if rank == "structure" and sizes is not None else []
    table_builder = HitTableBuilder(["target", "target_domain", "score", *tm_columns, "evalue"])
    hits, records = searcher.search(proteins, runtime, table_builder.request)
    table = table_builder.build_table(hits, records)
    return table.add_column(0, "query", pa.array(hits.query.cpu().numpy()))


def _identify_vectors(values: Tensor) -> Rank:
    """Return the kind of vector in the rows of `values`, or raise UsageError."""
    is_int8_matrix = values.dtype == torch.int8 and values.ndim == 2
    if not is_int8_matrix or values.shape[1] not in (STRUCTURE_DIM, FINGERPRINT_DIM):
        raise UsageError(
            f"queries must be an int8 matrix, {STRUCTURE_DIM} or {FINGERPRINT_DIM} wide"
        )
    if values.shape[1] == STRUCTURE_DIM:
        return "structure"
    if (values < 0).any():
        raise UsageError("fingerprints hold no negative values")
    return "dct"
