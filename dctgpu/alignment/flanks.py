"""Test-time augmentation: short sequences are embedded again, between masked flanks.

ESM-2 was trained on whole proteins, and misreads the ends of a fragment as termini. The mean of the
two embeddings aligns better than either.
"""

import torch

from dctgpu.esm2.batching import Batch, pack_batch
from dctgpu.esm2.embedding import ModelOutput
from dctgpu.esm2.tokenizer import MASK_CHARACTER
from dctgpu.pipeline import Pipeline

FLANK_MASK_COUNT = 24
N_TERMINAL_FLANK = "M" + FLANK_MASK_COUNT * MASK_CHARACTER
C_TERMINAL_FLANK = FLANK_MASK_COUNT * MASK_CHARACTER
MAX_FLANKED_LENGTH = 250  # residues; with its flanks, such a sequence fits any window


def embed_with_masked_flanks(pipeline: Pipeline, batch: Batch) -> ModelOutput:
    """As `pipeline.embed(batch)`, but each short sequence gets the mean of its two embeddings."""
    output = pipeline.embed(batch)
    flanked_sequences = [
        N_TERMINAL_FLANK + sequence + C_TERMINAL_FLANK
        for sequence in batch.sequences
        if len(sequence) <= MAX_FLANKED_LENGTH
    ]
    if not flanked_sequences:
        return output
    device = pipeline.device
    flanked = pack_batch(flanked_sequences, pipeline.method.window, pipeline.batch_tokens, device)
    flanked_output = pipeline.embed(flanked)

    # The rows between the flanks correspond, in order, to the rows of the short sequences.
    rows = torch.arange(len(flanked.protein_index), device=device)
    inner_starts = flanked.offsets[flanked.protein_index] + len(N_TERMINAL_FLANK)
    remaining_counts = flanked.offsets[flanked.protein_index + 1] - len(C_TERMINAL_FLANK) - rows
    is_inner = (rows >= inner_starts) & (remaining_counts > 0)
    is_short = (batch.offsets.diff() <= MAX_FLANKED_LENGTH)[batch.protein_index]
    for layer, states in output.layers.items():
        states[is_short] = (states[is_short] + flanked_output.layers[layer][is_inner]) / 2

    width = min(output.contact_band.shape[1], flanked_output.contact_band.shape[1])
    is_flank_contact = torch.arange(width, device=device) >= remaining_counts[is_inner, None]
    flanked_band = flanked_output.contact_band[is_inner, :width].masked_fill_(is_flank_contact, 0)
    band = output.contact_band[:, :width]
    band[is_short] = (band[is_short] + flanked_band) / 2
    return output
