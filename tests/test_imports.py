"""The import graph: layers, cycles, and what the tests may import."""

import ast
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.helpers.datasets import ROOT

# A module imports only from its own layer and from later ones.
LAYERS = [
    ["__main__", "cli"],
    ["api", "commands"],
    ["execution"],
    ["training", "plots", "reports", "references"],
    ["annotation", "clustering"],
    ["retrieval"],
    ["alignment"],
    ["pipeline"],
    ["database", "formats"],
    ["heads"],
    ["segmentation"],
    ["esm2"],
    ["core"],
    ["kernels"],
]


def list_imported_names(path):
    """Return the dotted names that a file imports, inside functions and type-checking blocks too."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return names


def build_import_graph(directories):
    """Map each module to those that it imports. `directories` maps package names to their paths."""
    paths = {}
    for package, directory in directories.items():
        for path in directory.rglob("*.py"):
            components = path.relative_to(directory).with_suffix("").parts
            paths[".".join([package, *components]).removesuffix(".__init__")] = path
    graph = {}
    for module, path in paths.items():
        names = list_imported_names(path)
        modules = {name if name in paths else name.rpartition(".")[0] for name in names}
        graph[module] = modules & paths.keys()
    return graph


@pytest.fixture(scope="module")
def import_graph():
    graph = build_import_graph({"dctgpu": ROOT / "dctgpu", "dctgpu.kernels": ROOT / "kernels"})
    del graph["dctgpu"]  # imports `api` only at the first attribute access
    assert sum(map(len, graph.values())) > 500
    return {module: imported - {"dctgpu"} for module, imported in graph.items()}


def test_imports_point_to_lower_layers(import_graph):
    depths = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}
    upward_imports = [
        (module, imported)
        for module, imported_modules in import_graph.items()
        for imported in imported_modules
        if depths[imported.split(".")[1]] < depths[module.split(".")[1]]
    ]
    assert upward_imports == []


def test_no_import_cycle(import_graph):
    assert len(list(TopologicalSorter(import_graph).static_order())) == len(import_graph)


def test_a_cycle_through_a_deferred_import_is_detected(tmp_path):
    (tmp_path / "first.py").write_text("from package.second import load")
    (tmp_path / "second.py").write_text("def load():\n    from package import first")
    with pytest.raises(CycleError):
        TopologicalSorter(build_import_graph({"package": tmp_path})).prepare()


def test_tests_do_not_import_benchmarks():
    names = {name for path in (ROOT / "tests").rglob("*.py") for name in list_imported_names(path)}
    assert {name.split(".")[0] for name in names} & {"bench", "dctgpu"} == {"dctgpu"}
