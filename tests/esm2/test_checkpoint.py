import argparse
import errno
import os
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from dctgpu import Method, ModelError, Runtime, UsageError
from dctgpu.esm2.checkpoint import HUB_MODELS, _download_model, load_checkpoint
from dctgpu.pipeline import Pipeline, resolve_layers
from tests.helpers.datasets import read_sequences
from tests.helpers.reference import load_fair_esm
from tests.helpers.support import EXAMPLES


def save_as_fair_esm(checkpoint, path, extra_object=None):
    """Write the two `.pt` files that fair-esm distributes, and return the path of the first."""
    model = {}
    contact_head = {}
    for key, tensor in load_fair_esm(checkpoint).state_dict().items():
        if key.startswith("contact_head"):
            contact_head[key] = tensor
        else:
            model[f"encoder.sentence_encoder.{key}"] = tensor.half()
    config = {"model": argparse.Namespace(token_dropout=True)}
    torch.save({"cfg": config, "model": model, "extra": extra_object}, path)
    torch.save({"model": contact_head}, path.with_name(f"{path.stem}-contact-regression.pt"))
    return str(path)


def compute_fingerprints(checkpoint):
    sequences = list(read_sequences(EXAMPLES / "proteins.fa").values())[:2]
    pipeline = Pipeline.load(checkpoint, Method(), Runtime(device="cpu", precision="fp32"))
    return pipeline.run(sequences).arrays["dct"]


def make_download_fail(monkeypatch, error):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", Mock(return_value=None))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=error))


def test_a_directory_and_a_pt_file_load_the_same_model(tmp_path):
    hub_checkpoint = load_checkpoint("esm2_t6_8M_UR50D")
    expected = compute_fingerprints(hub_checkpoint)
    directory = shutil.copytree(_download_model(*HUB_MODELS["t6"]).parent, tmp_path / "model")
    for model in (str(directory), save_as_fair_esm(hub_checkpoint, tmp_path / "esm2_t6.pt")):
        checkpoint = load_checkpoint(model)
        assert checkpoint.digest == hub_checkpoint.digest
        np.testing.assert_array_equal(compute_fingerprints(checkpoint), expected)


def test_code_in_a_checkpoint_is_not_run(tiny_checkpoint, tmp_path):
    marker_path = tmp_path / "marker"

    class CreatesFileWhenUnpickled:
        def __reduce__(self):
            return open, (str(marker_path), "w")

    model = save_as_fair_esm(tiny_checkpoint, tmp_path / "model.pt", CreatesFileWhenUnpickled())
    with pytest.raises(ModelError, match="more than weights"):
        load_checkpoint(model)
    assert not marker_path.exists()


def test_a_failed_download_is_reported_in_one_line(monkeypatch):
    make_download_fail(monkeypatch, ConnectionError("many\nlines"))
    with pytest.raises(ModelError, match=r"^cannot download .* --model a directory.*$"):
        load_checkpoint("t33")


@pytest.mark.parametrize(
    "error",
    [OSError(errno.EDQUOT, os.strerror(errno.EDQUOT)), RuntimeError(os.strerror(errno.ENOSPC))],
)
def test_a_full_disk_is_not_reported_as_a_network_error(monkeypatch, error):
    make_download_fail(monkeypatch, error)
    with pytest.raises(ModelError, match=r"^cannot store .*(quota|space).*; set HF_HOME"):
        load_checkpoint("t33")


@pytest.mark.parametrize(("depth", "expected"), [(6, (3, 4)), (30, (15, 21)), (33, (16, 23))])
def test_default_layers_scale_with_the_depth(depth, expected):
    assert resolve_layers(Method(), depth).layers == expected


def test_layers_beyond_the_depth_are_an_error():
    with pytest.raises(UsageError, match="between 1 and 6"):
        resolve_layers(Method(layers=(15, 21)), 6)
