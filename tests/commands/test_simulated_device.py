"""Every command on a simulated GPU gives the result of the CPU."""

from dataclasses import replace

import pytest
import torch

import dctgpu
from dctgpu.cli.main import app
from dctgpu.core.weights import Weights
from dctgpu.execution.model_spec import create_embedding_config
from tests.helpers.simulated_device import CPU_FP32, simulate_device
from tests.helpers.support import PROTEINS
from tests.helpers.synthetic import create_random_sequences

COMMAND_LINES = [
    "build-db {fasta} --index --chunk-residues 40",
    "search {fasta} {database} --all-alignments --min-identity 0.1 --no-self",
    "search {queries} {database} --rank dct --columns +query_coverage,target_coverage",
    "search {queries} {database} --format dctdomain",
    "search {fasta} {short_database} --align -e inf",
    "annotate {queries} {database}",
    "compare {fasta}",
    "cluster {database}",
    "cluster {database} --domains --level fold",
    "align {fasta}",
    "domains {fasta}",
    "plot contacts {fasta} --id a",
    "plot hits {queries} {database} --id GLRX",
    "plot alignment {fasta}",
]


@pytest.fixture(scope="module")
def paths(example_db, query_db, tmp_path_factory):
    """The values of the placeholders in `COMMAND_LINES`."""
    fasta = tmp_path_factory.mktemp("short") / "short.fa"
    fasta.write_text(f">a\n{PROTEINS['HBB_LITCT'][:48]}\n>b\n{PROTEINS['HBB_LITCT'][10:40]}\n")
    report = dctgpu.build_db(fasta, fasta.with_suffix(".dctdb"), runtime=CPU_FP32)
    return {
        "fasta": fasta,
        "short_database": report.path,
        "database": example_db,
        "queries": query_db,
    }


def test_the_simulation_rejects_what_cuda_rejects():
    with simulate_device() as device:
        tensor = torch.ones(3, device="cuda")[1:] * torch.tensor(2)
        assert tensor.is_cuda
        assert tensor.cpu().numpy().tolist() == [2, 2]
        for invalid_operation in (
            tensor.numpy,
            lambda: tensor + torch.ones(2),
            lambda: torch.ones(3)[tensor.long()],
        ):
            with pytest.raises((TypeError, RuntimeError), match=r"on .*the host"):
                invalid_operation()
        tensor.sum().item()
    assert device.synchronizations == ["download", "item"]


def test_every_command_with_a_device_option_is_simulated():
    functions = {command.name: command.callback for command in app.registered_commands}
    for group in app.registered_groups:
        for command in group.typer_instance.registered_commands:
            subcommand = command.name or command.callback.__name__
            functions[f"{group.name} {subcommand}"] = command.callback
    names = {name for name, function in functions.items() if "device" in function.__annotations__}
    listed = {name for name in names for line in COMMAND_LINES if line.startswith(name)}
    # Each has a separate test; that of `index` is in tests/retrieval/test_simulated_device.py.
    # `download` only passes its device to `build_db`.
    assert names - listed == {"index", "doctor", "train", "download"}


@pytest.mark.parametrize("command_line", COMMAND_LINES)
def test_a_command_gives_the_result_of_the_cpu(cli, paths, command_line, tmp_path):
    def run_command(device_name):
        """Return the contents of the output file, or of a database's chunk files."""
        output = tmp_path / device_name
        if command_line.startswith("plot"):
            output = output.with_suffix(".png")
        options = ["--precision", "fp32", "--device", device_name, "-o", output]
        exit_code, _, message = cli(*command_line.format(**paths).split(), *options)
        assert exit_code == 0, message
        files = sorted(output.glob("chunks/*/*")) if output.is_dir() else [output]
        return [file.read_bytes() for file in files]

    with simulate_device() as device:
        actual = run_command("cuda")
    assert device.kernel_calls
    assert actual
    assert actual == run_command("cpu")


def test_doctor_checks_the_gpu(cli):
    with simulate_device() as device:
        exit_code, output, _ = cli("doctor", "--device", "cuda")
    assert exit_code == 0
    assert "Simulated" in output
    assert "faiss\tok" in output
    assert "scan" in device.kernel_calls


def test_train_runs_on_the_gpu(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("dctgpu.training.projection.BLOCK_COMPONENT_COUNTS", ((8, 20),) * 4)
    protein_count = 24
    family_count = 4
    fasta = tmp_path / "in.fa"
    records = enumerate(create_random_sequences([20] * protein_count))
    fasta.write_text("".join(f">p{index}\n{sequence}\n" for index, sequence in records))
    lines = ["id1\tid2\ttm\tcigar\n"]
    for query in range(protein_count):
        for target in range(query):
            tm_score = 0.8 if query % family_count == target % family_count else 0.2
            lines.append(f"p{query}\tp{target}\t{tm_score}\t20M\n")
    (tmp_path / "tm.tsv").write_text("".join(lines))
    runtime = dctgpu.Runtime(device="cuda", precision="fp32", model=tiny_model)
    with simulate_device() as device:
        dctgpu.train(fasta, tmp_path / "tm.tsv", tmp_path / "head", effort=0.005, runtime=runtime)
    assert "attention" in device.kernel_calls
    assert (tmp_path / "head").is_file()


def test_train_domains_runs_on_the_gpu(tmp_path, tiny_model):
    runtime = dctgpu.Runtime(device="cuda", precision="fp32", model=tiny_model)
    model_digest = create_embedding_config(None, replace(runtime, device="cpu")).weights
    head = tmp_path / "head"
    head.write_bytes(
        Weights.from_tensors({"layers": torch.ones(1)}, "structure", model_digest).data
    )
    fasta = tmp_path / "in.fa"
    records = enumerate(create_random_sequences([60] * 20))
    fasta.write_text("".join(f">p{index}\n{sequence}\n" for index, sequence in records))
    table = tmp_path / "domains.tsv"
    table.write_text("".join(f"p{index}\t1-30;31-60\n" for index in range(15)))
    with simulate_device() as device:
        dctgpu.train_domains(
            fasta,
            table,
            head,
            head=head,
            background=fasta,
            effort=0.001,
            force=True,
            runtime=runtime,
        )
    assert "attention" in device.kernel_calls
    assert Weights.read(head, "structure").has_prefix("boundaries")
