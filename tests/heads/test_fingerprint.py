import torch

from dctgpu.heads.fingerprint import compute_fingerprints
from dctgpu.segmentation.segments import Segments


def test_a_zero_range_gives_zeros():
    residues = torch.arange(9)
    segments = Segments(residues, torch.zeros_like(residues), torch.tensor([0, 9]), residues[:1])
    equal_channels = residues.float()[:, None].expand(9, 640).contiguous()
    assert not compute_fingerprints([torch.zeros(9, 640), equal_channels], segments).any()
