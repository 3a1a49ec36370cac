"""Runs a function over the batches of training sequences, and collects its results on the host."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dctgpu.core.callbacks import ResidueCallback, ignore_progress
from dctgpu.core.ragged import Ints, compute_inverse_order, compute_offsets, gather_ragged
from dctgpu.core.weights import Tensors
from dctgpu.esm2.batching import Batch
from dctgpu.pipeline import Pipeline


class SequenceRows(NamedTuple):
    """Rows that belong to the sequences of one batch, sequence after sequence."""

    values: Tensor
    row_counts: Tensor  # (sequences,)

    @staticmethod
    def per_sequence(values: Tensor) -> "SequenceRows":
        return SequenceRows(values, torch.ones(len(values), dtype=torch.int64))

    @staticmethod
    def per_residue(values: Tensor, batch: Batch) -> "SequenceRows":
        return SequenceRows(values, batch.offsets.diff())


def map_in_input_order(
    pipeline: Pipeline,
    sequences: Sequence[str],
    compute: Callable[[Batch], dict[str, SequenceRows]],
    on_progress: ResidueCallback = ignore_progress,
) -> Tensors:
    """Return what `compute` gives under each name, on the host, in the order of `sequences`."""
    batch_indices = []
    results: dict[str, list[SequenceRows]] = {}

    def compute_on_host(batch: Batch) -> dict[str, SequenceRows]:
        return {
            name: SequenceRows(rows.values.cpu(), rows.row_counts.cpu())
            for name, rows in compute(batch).items()
        }

    for indices, result in pipeline.map_batches(sequences, compute_on_host):
        batch_indices.append(indices)
        for name, rows in result.items():
            results.setdefault(name, []).append(rows)
        on_progress(sum(len(sequences[index]) for index in indices))
    order = compute_inverse_order(batch_indices)
    return {name: _concatenate_in_order(batches, order) for name, batches in results.items()}


def _concatenate_in_order(batches: list[SequenceRows], order: Ints) -> Tensor:
    """Write each batch straight to its output rows, since concatenating first needs another copy."""
    row_counts = torch.cat([batch.row_counts for batch in batches]).numpy()
    source_rows, _ = gather_ragged(compute_offsets(row_counts), order)
    output_rows = torch.from_numpy(compute_inverse_order([source_rows]))
    template = batches[0].values
    output = template.new_empty(len(output_rows), *template.shape[1:])
    batch_sizes = [len(batch.values) for batch in batches]
    for batch, rows in zip(batches, output_rows.split(batch_sizes), strict=True):
        output[rows] = batch.values
    return output
