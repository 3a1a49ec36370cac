import torch

from dctgpu.heads.tm_correction import TmEvidence
from dctgpu.training import tm_correction


def test_the_correction_learns_from_the_alignment_and_works_without_it(monkeypatch):
    monkeypatch.setattr(tm_correction, "CORRECTION_STEPS", 200)
    torch.manual_seed(0)
    is_related = torch.arange(400) % 4 == 0
    evidence = TmEvidence(
        vector_tm_score=torch.full((400,), 0.65),
        cosine=torch.full((400,), 0.5),
        sizes=torch.randint(90, 110, (2, 400)).float(),
        score_biases=torch.zeros(2, 400),
        sequence_score=torch.where(is_related, 40.0, 0.0),
        reversed_bits=torch.zeros(400),
    )
    expected = torch.where(is_related, 0.8, 0.3)
    model = tm_correction.fit_tm_correction(evidence, expected)
    torch.testing.assert_close(model(evidence), expected, rtol=0, atol=0.05)

    unaligned = evidence._replace(sequence_score=torch.full((400,), torch.nan))
    assert (model(unaligned) - expected.median()).abs().max() < 0.08
    swapped = evidence._replace(sizes=evidence.sizes.flip(0))
    assert torch.equal(model(swapped), model(evidence))
