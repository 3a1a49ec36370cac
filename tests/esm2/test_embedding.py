"""The hidden states and contacts of whole proteins, compared with stock fair-esm."""

from functools import partial

import numpy as np
import pytest
import torch

from dctgpu import Method, ModelError, Runtime
from dctgpu.alignment.flanks import (
    C_TERMINAL_FLANK,
    MAX_FLANKED_LENGTH,
    N_TERMINAL_FLANK,
    embed_with_masked_flanks,
)
from dctgpu.core.config import DCTDOMAIN_CONFIG
from dctgpu.esm2.checkpoint import Checkpoint, load_checkpoint
from dctgpu.kernels.attention import attention
from dctgpu.kernels.projections import linear_add_norm
from dctgpu.kernels.window_means import add_contact_band
from dctgpu.pipeline import Pipeline
from tests.helpers import reference
from tests.helpers.backends import expect_backend
from tests.helpers.datasets import read_sequences
from tests.helpers.support import EXAMPLES, needs_triton, use_cuda_backend

FP32 = Runtime(device="cpu", precision="fp32")
SEQUENCES = list(read_sequences(EXAMPLES / "proteins.fa").values())
LONG_SEQUENCE = "".join(SEQUENCES)
SHORT_SEQUENCES = [SEQUENCES[0][:70], SEQUENCES[1][:9]]
HIDDEN_STATE_TOLERANCE = 2e-3
CONTACT_TOLERANCE = 2e-4


def assert_protein_matches(output, start, layers, expected_states, expected_contacts):
    """Compare the protein that begins at residue `start` of `output` with fair-esm's results."""
    length = len(expected_contacts)
    residues = slice(start, start + length)
    actual_states = np.stack([output.layers[layer][residues] for layer in layers])
    np.testing.assert_allclose(actual_states, expected_states, atol=HIDDEN_STATE_TOLERANCE)

    band_width = output.contact_band.shape[1]
    padded_contacts = np.pad(expected_contacts, ((0, 0), (0, band_width)))
    expected_band = np.stack([padded_contacts[i, i : i + band_width] for i in range(length)])
    np.testing.assert_allclose(output.contact_band[residues], expected_band, atol=CONTACT_TOLERANCE)


def assert_matches_fair_esm(checkpoint, sequences, runtime=FP32):
    pipeline = Pipeline.load(checkpoint, Method(), runtime)
    oracle = reference.load_fair_esm(checkpoint)
    layers = pipeline.method.layers
    for sequence_indices, output in pipeline.map_batches(sequences, pipeline.embed):
        start = 0
        for index in sequence_indices:
            states, contacts = reference.embed(oracle, sequences[index], layers)
            assert_protein_matches(output, start, layers, states, contacts)
            start += len(contacts)


def test_t6_with_several_windows_and_rare_residues():
    sequences = [LONG_SEQUENCE[:length] for length in (500, 501, 800)]
    sequences += [LONG_SEQUENCE[100:1201], "MKBZUOX", SEQUENCES[0]]
    assert_matches_fair_esm(load_checkpoint("t6"), sequences)


def test_a_protein_that_needs_several_forward_passes(tiny_checkpoint):
    runtime = Runtime(device="cpu", precision="fp32", batch_tokens=600)
    assert_matches_fair_esm(tiny_checkpoint, [LONG_SEQUENCE[:1010]], runtime)


def test_t30():
    checkpoint = load_checkpoint("t30")
    assert checkpoint.digest == DCTDOMAIN_CONFIG.weights
    assert_matches_fair_esm(checkpoint, [SEQUENCES[0][:90], SEQUENCES[1][:30]])


def test_reference_implementation(tiny_checkpoint):
    with expect_backend("reference", attention, linear_add_norm, add_contact_band):
        assert_matches_fair_esm(tiny_checkpoint, SHORT_SEQUENCES)


@needs_triton
def test_cuda_backend(tiny_checkpoint):
    with (
        use_cuda_backend("128x128x32"),
        expect_backend("cuda", attention, linear_add_norm, add_contact_band),
    ):
        assert_matches_fair_esm(tiny_checkpoint, SHORT_SEQUENCES)


def test_masked_flanks_are_averaged_into_short_sequences_only():
    checkpoint = load_checkpoint("t6")
    pipeline = Pipeline.load(checkpoint, Method(), FP32)
    oracle = reference.load_fair_esm(checkpoint)
    layers = pipeline.method.layers
    sequences = [
        LONG_SEQUENCE[: MAX_FLANKED_LENGTH + 1],
        LONG_SEQUENCE[300:390],
        LONG_SEQUENCE[400:407],
    ]
    ((_, output),) = pipeline.map_batches(sequences, partial(embed_with_masked_flanks, pipeline))
    start = 0
    for sequence in sequences:
        states, contacts = reference.embed(oracle, sequence, layers)
        if len(sequence) <= MAX_FLANKED_LENGTH:
            flanked_sequence = N_TERMINAL_FLANK + sequence + C_TERMINAL_FLANK
            flanked_states, flanked_contacts = reference.embed(oracle, flanked_sequence, layers)
            inner = slice(len(N_TERMINAL_FLANK), -len(C_TERMINAL_FLANK))
            states = (states + flanked_states[:, inner]) / 2
            contacts = (contacts + flanked_contacts[inner, inner]) / 2
        assert_protein_matches(output, start, layers, states, contacts)
        start += len(sequence)


def test_the_last_layers_hidden_states_can_be_requested(tiny_checkpoint):
    depth = tiny_checkpoint.depth
    pipeline = Pipeline.load(tiny_checkpoint, Method(layers=(1, depth)), FP32)
    ((_, output),) = pipeline.map_batches(SEQUENCES[:1], pipeline.embed)
    oracle = reference.load_fair_esm(tiny_checkpoint)
    oracle.emb_layer_norm_after = torch.nn.Identity()
    expected_states, _ = reference.embed(oracle, SEQUENCES[0], (depth,))
    np.testing.assert_allclose(
        output.layers[depth], expected_states[0], atol=HIDDEN_STATE_TOLERANCE
    )


def test_a_non_finite_output_is_an_error(tiny_checkpoint):
    tensors = dict(tiny_checkpoint.tensors)
    tensors["layers.0.fc2.bias"] = torch.full_like(tensors["layers.0.fc2.bias"], torch.inf)
    pipeline = Pipeline.load(Checkpoint("corrupt", None, tensors), Method(), FP32)
    with pytest.raises(ModelError, match="not finite"):
        pipeline.run(SEQUENCES[:1])
