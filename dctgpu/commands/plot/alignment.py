"""`plot alignment`: the posterior probabilities of one pairwise alignment."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from dctgpu.commands.plot.selection import find_stored_protein, find_unique_id
from dctgpu.commands.record_pairs import RecordPairs, create_profile_store
from dctgpu.core.config import Runtime
from dctgpu.database.reader import Database
from dctgpu.execution.inputs import ProteinSource
from dctgpu.execution.record_sets import RecordSet
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.text import PathLike
from dctgpu.retrieval.sequence_fallback import apply_sequence_fallback

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@validate_argument_types
def plot_alignment(
    fasta: ProteinSource,
    other: ProteinSource | None = None,
    output: PathLike | None = None,
    *,
    query: str | None = None,
    target: str | None = None,
    local: bool = False,
    aligner: PathLike | None = None,
    force: bool = False,
    runtime: Runtime = Runtime(),
) -> "Figure":
    """Draw the probability that each pair of residues is aligned.

    `query` selects a record of `fasta` by its id or accession, and `target` one of `other`
    (default: `fasta`). A single input of two records needs neither. `local` and `aligner` are as
    in `align`. The figure is returned, and saved if there is an `output`.
    """
    from dctgpu.plots.figures import check_figure_output, save_figure
    from dctgpu.plots.maps import SparseMatrix, draw_alignment_map

    queries = RecordSet(fasta, "fasta")
    targets = queries if other is None or other is fasta else RecordSet(other, "other")
    check_figure_output(output, force, [*queries.paths, *targets.paths, aligner])
    pair = _select_pair(queries, targets, query, target)
    pair.validate_lengths()
    pairwise_aligner = pair.create_aligner(create_profile_store(aligner, runtime))
    sequence_pair = pair.encode_sequences(pairwise_aligner.device)
    alignment = pairwise_aligner.align(local)
    alignment, is_replaced = apply_sequence_fallback(alignment, sequence_pair, local)
    if is_replaced[0]:  # the learned posteriors would contradict the alignment
        posteriors = SparseMatrix(
            (int(pair.query_lengths[0]), int(pair.target_lengths[0])),
            alignment.query_positions,
            alignment.target_positions,
            alignment.confidence,
        )
    else:
        dense_posteriors = pairwise_aligner.compute_posteriors(local)
        posteriors = SparseMatrix.from_dense(dense_posteriors.cpu().numpy())
    figure = draw_alignment_map(
        query_id=pair.queries["id"][pair.query_indices[0]].as_py(),
        target_id=pair.targets["id"][pair.target_indices[0]].as_py(),
        posteriors=posteriors,
        query_positions=alignment.query_positions,
        target_positions=alignment.target_positions,
        title=f"{alignment.bits[0]:.0f} bits, confidence {alignment.confidence.mean():.2f}",
    )
    save_figure(figure, output, force)
    return figure


def _select_pair(
    queries: RecordSet, targets: RecordSet, query_id: str | None, target_id: str | None
) -> RecordPairs:
    if targets is queries and len(queries) == 2 and query_id is None and target_id is None:
        query_id, target_id = queries.take(np.arange(2))["id"].to_pylist()
    query = _select_record(queries, query_id, "--query")
    target = _select_record(targets, target_id, "--target")
    return RecordPairs(query, target, np.array([0]), np.array([0]))


def _select_record(records: RecordSet, requested: str | None, option: str) -> pa.Table:
    if isinstance(records.contents, Database):
        index = find_stored_protein(records.contents, requested, option)
    else:
        index = find_unique_id(records.contents["id"].to_pylist(), requested, records.name, option)
    return records.take(np.array([index]))
