import torch

from dctgpu.alignment.blosum import get_substitution_scores
from dctgpu.alignment.residue_types import encode_residues


def test_substitutions_score_by_blosum62_and_unknown_residues_score_zero():
    query_types = torch.from_numpy(encode_residues(["WA", "IWXU"]))
    target_types = torch.from_numpy(encode_residues(["WAVDXC"]))
    assert get_substitution_scores(query_types, target_types).tolist() == [11, 4, 3, -4, 0, 0]
