"""Public functions report their true signatures, and reject arguments of other types."""

import inspect
import os
import pickle
import socket
import typing

import pyarrow as pa
import pytest

import dctgpu
from tests.helpers.synthetic import create_random_sequences

PUBLIC_CALLABLES = {
    name: value
    for name in dctgpu.__all__
    if inspect.isfunction(value := getattr(dctgpu, name))
    or name in ("Database", "Embedder", "Searcher")
}
EAGER_NAMES = [name for name in PUBLIC_CALLABLES if f"stream_{name}" in PUBLIC_CALLABLES]
DATA_PARAMETERS = [
    (name, parameter.name)
    for name, function in PUBLIC_CALLABLES.items()
    for parameter in inspect.signature(function).parameters.values()
    if os.PathLike[str] in typing.get_args(parameter.annotation) and not name.startswith("stream_")
]


@pytest.mark.parametrize("name", EAGER_NAMES)
def test_an_eager_function_has_its_own_name_and_return_type(name):
    function = getattr(dctgpu, name)
    signature = inspect.signature(function)
    assert function.__name__ == name
    assert signature.return_annotation is typing.get_type_hints(function)["return"] is pa.Table
    assert signature.parameters == inspect.signature(getattr(dctgpu, f"stream_{name}")).parameters
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize(("name", "parameter"), DATA_PARAMETERS)
def test_a_wrong_type_is_reported_by_parameter(name, parameter, query_db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # If a check is missing, nothing may be downloaded or submitted.
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("network access"))
    monkeypatch.setenv("PATH", "")
    sequences = create_random_sequences([20] * 20)
    valid_arguments = {
        **dict.fromkeys(["database", "databases", "query", "proteins", "source", "path"], query_db),
        "fasta": sequences,
        "pairs": [("0", "1", 0.5)],
        "domains": {"0": "1-10;11-20"},
        "output": "output",
        "directory": "output",
        "file": "input.npz",
        "name": "scope40",
        "rows": pa.table({"id": ["a"]}),
        "queries": None,
        "slurm": dctgpu.Slurm(jobs=2),
    }
    function = PUBLIC_CALLABLES[name]
    arguments = {
        required.name: valid_arguments[required.name]
        for required in inspect.signature(function).parameters.values()
        if required.default is required.empty and required.kind != required.VAR_KEYWORD
    }
    if name == "build_db":
        arguments["output"] = "output"
    with pytest.raises(dctgpu.DctgpuError, match=f"^{parameter} must be .*, not complex$"):
        function(**arguments | {parameter: 1j})


@pytest.mark.parametrize("options", [{"evalue": "1e-3"}, {"k": 2.5}, {"min_identity": None}])
def test_a_wrong_number_is_reported_by_parameter(query_db, options):
    with pytest.raises(dctgpu.UsageError, match=f"^{next(iter(options))} must be"):
        dctgpu.search(query_db, query_db, **options)


def test_a_sequence_in_place_of_a_database_is_reported():
    with pytest.raises(dctgpu.UsageError, match="database must be a path, not a text"):
        dctgpu.vectors("MKVLA" * 100)
