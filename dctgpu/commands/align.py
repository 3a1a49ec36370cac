"""`align`: structural alignments of pairs of sequences."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dctgpu.alignment.profile_store import ProfileStore
from dctgpu.commands.record_pairs import RecordPairs, create_profile_store
from dctgpu.core.config import Runtime
from dctgpu.core.errors import UsageError
from dctgpu.core.ragged import Ints, compute_offsets, count_pairs, enumerate_pairs
from dctgpu.execution.eager import make_eager
from dctgpu.execution.inputs import ProteinSource
from dctgpu.execution.progress import ProgressCallback, ProgressTracker
from dctgpu.execution.record_sets import RecordSet
from dctgpu.execution.stream_inputs import declare_inputs
from dctgpu.formats.alignments import format_alignments
from dctgpu.formats.pair_lists import PairList, resolve_pairs
from dctgpu.formats.text import PathLike
from dctgpu.retrieval.sequence_fallback import apply_sequence_fallback

MAX_ENUMERATED_PAIRS = 10_000_000
ALIGNMENT_BATCH_RESIDUES = 1 << 20  # summed over both sequences of each pair


@declare_inputs("fasta", "other", "pairs", "aligner")
def stream_align(
    fasta: ProteinSource,
    other: ProteinSource | None = None,
    *,
    pairs: PairList | None = None,
    local: bool = False,
    aligner: PathLike | None = None,
    runtime: Runtime = Runtime(),
    progress: ProgressCallback | None = None,
) -> Iterator[pa.Table]:
    """Align each sequence of `fasta` with each of `other`, or else with each later one of `fasta`.

    `pairs` restricts that to pairs of (query id, target id). With `local`, only significant
    matches are aligned, such as one shared domain. `aligner` is a weights file from
    `train_aligner`; the default is the bundled one.
    """
    record_pairs = _read_record_pairs(fasta, other, pairs)
    record_pairs.validate_lengths()
    store = create_profile_store(aligner, runtime)
    residue_counts = record_pairs.query_lengths + record_pairs.target_lengths
    tracker = ProgressTracker(progress, lambda: int(residue_counts.sum()))
    tracker.add_residues(0)
    batch_indices = compute_offsets(residue_counts)[:-1] // ALIGNMENT_BATCH_RESIDUES
    batch_starts = np.flatnonzero(np.diff(batch_indices)) + 1
    for pair_indices in np.split(np.arange(len(residue_counts)), batch_starts):
        table = _align_batch(store, record_pairs.take(pair_indices), local)
        tracker.add_residues(int(residue_counts[pair_indices].sum()))
        yield table


align = make_eager(stream_align)


def _read_record_pairs(
    fasta: ProteinSource, other: ProteinSource | None, pairs: PairList | None
) -> RecordPairs:
    queries = RecordSet(fasta, "fasta")
    targets = queries if other is None or other is fasta else RecordSet(other, "other")
    if pairs is None:
        target_count = None if other is None else len(targets)
        query_indices, target_indices = _list_all_pairs(len(queries), target_count)
    else:
        query_indices, target_indices = resolve_pairs(
            pairs, queries.find_ids, targets.find_ids, (queries.name, targets.name)
        )
    query_rows, query_indices = np.unique(query_indices, return_inverse=True)
    target_rows, target_indices = np.unique(target_indices, return_inverse=True)
    return RecordPairs(
        queries.take(query_rows), targets.take(target_rows), query_indices, target_indices
    )


def _list_all_pairs(query_count: int, target_count: int | None) -> tuple[Ints, Ints]:
    pair_count = count_pairs(query_count, target_count)
    if pair_count == 0:
        raise UsageError("one sequence is no pair; name a second input")
    if pair_count > MAX_ENUMERATED_PAIRS:
        raise UsageError(
            f"that is {pair_count:,} pairs; align takes up to {MAX_ENUMERATED_PAIRS:,}, "
            "or a list with --pairs"
        )
    return next(enumerate_pairs(query_count, target_count))


def _align_batch(store: ProfileStore, pairs: RecordPairs, is_local: bool) -> pa.Table:
    aligner = pairs.create_aligner(store)
    sequence_pairs = pairs.encode_sequences(aligner.device)
    alignments, _ = apply_sequence_fallback(aligner.align(is_local), sequence_pairs, is_local)
    queries = pairs.queries.take(pairs.query_indices)
    targets = pairs.targets.take(pairs.target_indices)
    table = format_alignments(
        alignments, queries["sequence"].to_pylist(), targets["sequence"].to_pylist()
    )
    return table.add_column(0, "query", queries["id"]).add_column(1, "target", targets["id"])
