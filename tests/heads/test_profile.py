import torch

from dctgpu.alignment.layout import NETWORK_INPUT_COLUMNS
from dctgpu.alignment.model import AlignerModel
from dctgpu.core.weights import Weights, get_bundled_weights_path
from dctgpu.esm2.embedding import ModelOutput
from dctgpu.heads.head_file import PROFILE_ENCODER_PREFIX
from dctgpu.heads.profile import MAX_LOG_ODDS, NEUTRAL_CODE, ProfileEncoder
from dctgpu.training.profile import fit_codebook, fold_pssm_probe
from tests.helpers.backends import CPU_DEVICE


def read_bundled(kind):
    return Weights.read(get_bundled_weights_path(kind), kind)


def test_the_bundled_encoder_quantizes_the_pssm_of_the_aligner():
    aligner = AlignerModel.from_tensors(read_bundled("aligner").tensors, CPU_DEVICE)
    section = read_bundled("structure").load_section(PROFILE_ENCODER_PREFIX, CPU_DEVICE)
    encoder = ProfileEncoder.from_tensors(section)
    generator = torch.Generator().manual_seed(0)
    states = aligner.input_encoder.mean + 3 * torch.randn(50, 1920, generator=generator)
    layers = dict(zip(encoder.layers, states.chunk(3, 1), strict=True))
    output = ModelOutput(layers, torch.rand(50, 50, generator=generator) ** 9)
    output.contact_band.masked_fill_(torch.arange(50) + torch.arange(50)[:, None] >= 50, 0)
    inputs = aligner.input_encoder(output)[:, NETWORK_INPUT_COLUMNS]
    expected = aligner.pssm_probe(inputs).clamp(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    for model in (encoder, fold_pssm_probe(aligner)):
        torch.testing.assert_close(model.predict_pssm(output), expected, atol=2e-3, rtol=0)
    assert encoder(output).tolist() == torch.cdist(expected, encoder.codebook).argmin(1).tolist()


def test_a_codebook_lowers_the_error_and_keeps_the_neutral_code():
    generator = torch.Generator().manual_seed(0)
    centers = 3 * torch.randn(40, 20, generator=generator)
    pssm = centers.repeat(50, 1) + 0.1 * torch.randn(2000, 20, generator=generator)
    codebook = fit_codebook(pssm)
    assert not codebook[NEUTRAL_CODE].any()
    assert torch.cdist(pssm, codebook).amin(1).median() < 0.45
