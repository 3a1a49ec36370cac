"""Embeds the aligner's training sequences."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dctgpu.alignment.inputs import InputEncoder
from dctgpu.alignment.residue_types import encode_residues
from dctgpu.core.callbacks import ResidueCallback
from dctgpu.core.proteins import SCORE_BIAS_ARRAY
from dctgpu.core.ragged import Ints, compute_offsets, gather_ragged
from dctgpu.esm2.batching import Batch
from dctgpu.pipeline import Pipeline
from dctgpu.segmentation.segments import Segments
from dctgpu.training.batch_mapping import SequenceRows, map_in_input_order
from dctgpu.training.examples import collect_hidden_states
from dctgpu.training.pca import fit_pca

MAX_PCA_SEQUENCES = 300


@dataclass(frozen=True)
class EncodedSequences:
    """The aligner's inputs for some sequences, and the structure vectors of their whole chains."""

    input_features: Tensor  # (residues, dim) float16, from `InputEncoder`
    residue_types: Tensor  # (residues,)
    lengths: Tensor  # (sequences,)
    structure_vectors: Tensor  # (sequences, dim) int8
    score_bias: Tensor  # (sequences,) int32

    @property
    def offsets(self) -> Ints:
        return compute_offsets(self.lengths.numpy())

    def take(self, sequence_indices: Tensor) -> "EncodedSequences":
        rows, _ = gather_ragged(self.offsets, sequence_indices.numpy())
        return EncodedSequences(
            self.input_features[rows],
            self.residue_types[rows],
            self.lengths[sequence_indices],
            self.structure_vectors[sequence_indices],
            self.score_bias[sequence_indices],
        )

    def concatenate(self, other: "EncodedSequences") -> "EncodedSequences":
        """Return these sequences followed by those of `other`."""
        return EncodedSequences(
            **{name: torch.cat([tensor, vars(other)[name]]) for name, tensor in vars(self).items()}
        )


def fit_input_encoder(pipeline: Pipeline, sequences: list[str], layers: list[int]) -> InputEncoder:
    """Fit the PCA of the hidden states of `layers` to a sample of `sequences`; on the CPU."""
    stride = len(sequences) // MAX_PCA_SEQUENCES + 1
    pca = fit_pca(collect_hidden_states(pipeline, sequences[::stride], layers))
    return InputEncoder(layers, pca.mean, pca.components)


def encode_sequences(
    pipeline: Pipeline, sequences: list[str], encoder: InputEncoder, on_progress: ResidueCallback
) -> EncodedSequences:
    """Embed `sequences`. `encoder` is on the device of `pipeline`, which has a structure head."""

    def encode_batch(batch: Batch) -> dict[str, SequenceRows]:
        assert pipeline.head
        output = pipeline.embed(batch)
        residues = torch.arange(len(batch.protein_index), device=pipeline.device)
        proteins = torch.arange(len(batch.sequences), device=pipeline.device)
        whole_chains = Segments(residues, batch.protein_index, batch.offsets, proteins)
        arrays = pipeline.head(output.layers, whole_chains)
        residue_types = torch.from_numpy(encode_residues(batch.sequences))
        return {
            "input_features": SequenceRows.per_residue(encoder(output).half(), batch),
            "residue_types": SequenceRows.per_residue(residue_types, batch),
            "lengths": SequenceRows.per_sequence(batch.offsets.diff()),
            "structure_vectors": SequenceRows.per_sequence(arrays["structure"]),
            "score_bias": SequenceRows.per_sequence(arrays[SCORE_BIAS_ARRAY]),
        }

    return EncodedSequences(**map_in_input_order(pipeline, sequences, encode_batch, on_progress))
