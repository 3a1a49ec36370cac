import pickle

import pytest
import torch

from dctgpu.core.config import VECTOR_NORM
from dctgpu.core.weights import Weights, add_prefix, get_bundled_weights_path
from dctgpu.heads.head_file import (
    TM_CORRECTION_PREFIX,
    export_search_models,
    load_fingerprint_null_model,
    load_tm_correction,
    load_tm_predictor,
)
from dctgpu.heads.structure import StructureHead
from dctgpu.segmentation.segments import Segments
from tests.helpers.datasets import ROOT

FINGERPRINT_LAYERS = (15, 21)
HEAD_PATHS = {
    "bundled": get_bundled_weights_path("structure"),
    "format1": ROOT / "tests" / "data" / "format1" / "head.safetensors",
}


@pytest.fixture(params=HEAD_PATHS)
def weights(request):
    return Weights.read(HEAD_PATHS[request.param], "structure")


def test_the_modules_write_back_the_file_that_they_loaded(weights):
    tensors = StructureHead.from_tensors(weights.tensors, torch.float32).to_tensors()
    tensors |= export_search_models(
        load_tm_predictor(weights),
        load_fingerprint_null_model(weights, FINGERPRINT_LAYERS),
        FINGERPRINT_LAYERS,
    )
    if correction := load_tm_correction(weights):
        tensors |= add_prefix(correction.mlp.to_tensors(), TM_CORRECTION_PREFIX)
    assert (
        Weights.from_tensors(tensors, weights.kind, weights.model_digest).digest == weights.digest
    )


def test_the_fingerprint_null_model_is_only_for_its_layers(weights):
    assert load_fingerprint_null_model(weights, (15, 22)) is None


def test_loading_draws_no_random_numbers_and_tracks_no_gradients(weights):
    random_state = torch.get_rng_state()
    modules = [
        StructureHead.from_tensors(weights.tensors, torch.float32),
        load_tm_predictor(weights),
    ]
    assert torch.equal(torch.get_rng_state(), random_state)
    for module in modules:
        assert not any(tensor.requires_grad for tensor in [*module.parameters(), *module.buffers()])


def test_pickled_modules_give_the_same_results(weights):
    head = StructureHead.from_tensors(weights.tensors, torch.float32)
    predictor = load_tm_predictor(weights)
    head_copy, predictor_copy = pickle.loads(pickle.dumps([head, predictor]))
    generator = torch.Generator().manual_seed(0)
    hidden_states = {layer: torch.randn(60, 640, generator=generator) for layer in head.layers}
    residues = torch.arange(60)
    segments = Segments(residues, residues // 30, torch.tensor([0, 30, 60]), residues[:2])
    arrays = head(hidden_states, segments)
    torch.testing.assert_close(head_copy(hidden_states, segments), arrays, rtol=0, atol=0)

    features = predictor.compute_features(
        arrays["structure"] / VECTOR_NORM, segments.offsets.diff()
    )
    dots = torch.tensor([0.2, 0.6])
    assert torch.equal(
        predictor_copy(features, features, dots), predictor(features, features, dots)
    )
