import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import dctgpu
from tests.helpers.support import read_ids


@pytest.mark.parametrize("kind", ["structure", "dct"])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_vectors_are_mapped_without_a_copy_and_serve_as_queries(example_db, kind, convert):
    vectors = next(dctgpu.vectors(example_db, kind))
    if sys.platform == "linux":
        assert f"chunks/000000/{kind}.npy" in Path("/proc/self/maps").read_text()
    assert not vectors.flags.owndata
    assert torch.from_dlpack(vectors).data_ptr() == vectors.ctypes.data
    chain_rows = dctgpu.Database(example_db).read().offsets[1:3] - 1
    hits = dctgpu.search_vectors(convert(vectors[chain_rows]), example_db, k=1).to_pydict()
    assert hits["query"] == [0, 1]
    assert hits["target"] == read_ids(example_db)[:2]
