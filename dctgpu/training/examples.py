"""Runs the pipeline over training sequences, and keeps what the structure head is fitted to."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dctgpu.core.callbacks import ResidueCallback, ignore_progress
from dctgpu.esm2.batching import Batch
from dctgpu.heads.residue_features import ResidueModel
from dctgpu.heads.structure import pool_features
from dctgpu.pipeline import Pipeline
from dctgpu.segmentation.segments import list_intervals
from dctgpu.training.batch_mapping import SequenceRows, map_in_input_order


@dataclass(frozen=True)
class SegmentExamples:
    """A row for each segment, in the order of the sequences."""

    sequence: Tensor  # the index of the segment's sequence
    size: Tensor  # in residues
    features: Tensor  # from `pool_features`, as float16
    fingerprint: Tensor
    interval_count: Tensor
    intervals: Tensor  # (intervals, 2) of all segments in turn: start and stop in the sequence

    @property
    def chain_rows(self) -> Tensor:
        """The row of each sequence's whole chain, which is its last segment."""
        return self.sequence.bincount().cumsum(0) - 1


def collect_hidden_states(
    pipeline: Pipeline,
    sequences: list[str],
    layers: list[int],
    on_progress: ResidueCallback = ignore_progress,
) -> Tensor:
    """Return the hidden states of all `sequences` in order: (residues, layers x channels) float16."""

    def embed_batch(batch: Batch) -> dict[str, SequenceRows]:
        output = pipeline.embed(batch)
        hidden_states = torch.cat([output.layers[layer].half().cpu() for layer in layers], 1)
        return {"hidden_states": SequenceRows.per_residue(hidden_states, batch)}

    return map_in_input_order(pipeline, sequences, embed_batch, on_progress)["hidden_states"]


def compute_segment_examples(
    pipeline: Pipeline,
    sequences: list[str],
    layers: list[int],
    residue_model: ResidueModel,
    on_progress: ResidueCallback,
) -> SegmentExamples:
    """`residue_model` is on the pipeline's device."""

    def pool_batch(batch: Batch) -> dict[str, SequenceRows]:
        output = pipeline.embed(batch)
        _, segments = pipeline.find_segments(batch, output)
        segment_counts = segments.protein.cpu().bincount()
        hidden_states = [output.layers[layer] for layer in layers]
        features = pool_features(hidden_states, residue_model, segments).half()
        fingerprints = pipeline.compute_fingerprints(output, segments)
        segment, first, last = list_intervals(segments, batch.offsets).T
        return {
            "segment_count": SequenceRows.per_sequence(segment_counts),
            "size": SequenceRows(segments.offsets.diff(), segment_counts),
            "features": SequenceRows(features, segment_counts),
            "fingerprint": SequenceRows(fingerprints, segment_counts),
            "interval_count": SequenceRows(segment.bincount(), segment_counts),
            "intervals": SequenceRows(
                torch.stack([first - 1, last], 1), segments.protein[segment].bincount()
            ),
        }

    examples = map_in_input_order(pipeline, sequences, pool_batch, on_progress)
    examples["sequence"] = torch.repeat_interleave(examples.pop("segment_count"))
    return SegmentExamples(**examples)
