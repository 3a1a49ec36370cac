import torch

from dctgpu.alignment.model import AlignerModel
from dctgpu.core.weights import Weights, get_bundled_weights_path

WEIGHTS = Weights.read(get_bundled_weights_path("aligner"), "aligner")


def test_the_modules_round_trip_the_bundled_file():
    tensors = AlignerModel.from_tensors(WEIGHTS.tensors, torch.device("cpu")).to_tensors()
    assert (
        Weights.from_tensors(tensors, WEIGHTS.kind, WEIGHTS.model_digest).digest == WEIGHTS.digest
    )


def test_loaded_modules_track_no_gradients():
    tensors = AlignerModel.from_tensors(WEIGHTS.tensors, torch.device("cpu")).to_tensors()
    assert [name for name, tensor in tensors.items() if tensor.requires_grad] == []
