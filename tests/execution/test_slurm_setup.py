"""The settings of Slurm tasks, without a cluster."""

import pytest

from dctgpu import Runtime, UsageError
from dctgpu.execution.chunk_size import CHUNK_RESIDUES
from dctgpu.execution.slurm_setup import SlurmSetup, prepare_fasta_input
from dctgpu.formats.record_reader import RecordReader
from tests.helpers.builds import open_pipe


@pytest.mark.parametrize(("device", "node_device"), [("auto", "cuda"), ("cpu", "cpu")])
def test_tasks_do_not_depend_on_the_login_node(tmp_path, device, node_device):
    setup = SlurmSetup(tmp_path / "hits.tsv", Runtime(device=device))
    assert setup.node_runtime.device == node_device
    assert setup.uses_gpu == (node_device == "cuda")
    assert setup.default_chunk_residues == CHUNK_RESIDUES[node_device]
    assert setup.log_directory == tmp_path / "hits.tsv.slurm"


def test_a_pipe_is_rejected(input_fasta, tiny):
    with open_pipe(input_fasta) as pipe, pytest.raises(UsageError, match="must be a file"):
        prepare_fasta_input(RecordReader(pipe), None, tiny)
