import pytest
import torch

from dctgpu.alignment.residue_types import AMINO_ACIDS, encode_one_hot, encode_residues
from dctgpu.training.alignments import AlignedPair, PackedInputs
from dctgpu.training.pssm import fit_pssm_probe


def test_the_probe_learns_the_aligned_residue_and_not_the_input_residue(monkeypatch):
    monkeypatch.setattr("dctgpu.training.pssm.PSSM_BATCH_SIZE", 64)  # of four distinct rows
    torch.manual_seed(0)
    residue_types = torch.from_numpy(encode_residues(["WDX", "GFE"]))
    inputs = PackedInputs(8 * encode_one_hot(residue_types).half(), torch.tensor([0, 3, 6]))
    pair = AlignedPair(0, 1, torch.tensor([[0, 1], [1, 2]]))  # W with F, and D with E
    probe = fit_pssm_probe(inputs, residue_types, [pair], torch.ones(1), step_count=500)
    log_odds, best_indices = probe(inputs.values[[0, 1, 4, 5]].float()).max(1)
    assert "".join(AMINO_ACIDS[index] for index in best_indices) == "FEWD"
    assert log_odds.tolist() == pytest.approx([2] * 4, abs=0.3)  # log2 of one in four
