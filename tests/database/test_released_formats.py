"""`tests/data` has a database of `examples/query.fa` in each released format. Never rewrite one."""

import shutil

import numpy as np
import pytest
from safetensors.torch import load_file

import dctgpu
from dctgpu.core.weights import Weights, exclude_prefix
from tests.helpers.simulated_device import CPU_FP32
from tests.helpers.support import (
    CPU,
    EXAMPLES,
    PROTEINS,
    ROOT,
    read_contents,
    read_ids,
    write_random_fasta,
)

PINNED_DIRECTORY = ROOT / "tests" / "data"


def copy_pinned_database(format, path):
    """Formats 3 to 6 share the tensors of format 2's head, which is 7 MB."""
    database = shutil.copytree(PINNED_DIRECTORY / f"format{format}", path)
    head_path = PINNED_DIRECTORY / "format2" / "head.safetensors"
    if format == 3:
        shutil.copy(head_path, database)
    if format >= 4:
        head = Weights.read(head_path, "structure")
        tensors = head.tensors | load_file(PINNED_DIRECTORY / "format4_profile.safetensors")
        if format >= 5:
            tensors = exclude_prefix(tensors, "boundaries")
            tensors |= load_file(PINNED_DIRECTORY / "format5_sections.safetensors")
        head = Weights.from_tensors(tensors, head.kind, head.model_digest)
        (database / "head.safetensors").write_bytes(head.data)
    return database


@pytest.mark.parametrize("format", [1, 2, 3, 4, 5, 6])
def test_a_released_format_can_be_searched_and_appended_to(tmp_path, format):
    database = copy_pinned_database(format, tmp_path / "database")
    assert dctgpu.info(database, verify=True)["proteins"] == 3
    for rank in ("structure", "dct"):
        hits = dctgpu.search(
            EXAMPLES / "query.fa", database, k=1, rank=rank, runtime=CPU
        ).to_pydict()
        assert hits["target"] == read_ids(database)
        assert min(hits["global_similarity"]) > 0.95
        assert min(hits["tm_score"]) > 0.95
        assert max(hits["evalue"]) < 1e-6
    assert (
        dctgpu.Database(database).take(np.array([2, 0])).table["id"].to_pylist()
        == read_ids(database)[::-2]
    )
    inputs = [EXAMPLES / "query.fa", write_random_fasta(tmp_path / "new.fa", 1)]
    assert dctgpu.build_db(inputs, database, runtime=CPU).added == 1
    assert dctgpu.info(database, verify=True)["format"] == format
    assert dctgpu.domains(database)["boundary_confidence"].null_count == (4 if format == 1 else 0)
    assert dctgpu.domains(database)["disordered"].null_count == (4 if format < 5 else 0)


@pytest.mark.parametrize("format", [1, 2, 3, 4, 5, 6])
def test_a_released_format_can_be_annotated_and_clustered(tmp_path, format):
    database = copy_pinned_database(format, tmp_path / "database")
    ids = read_ids(database)
    rows = dctgpu.annotate(database, database, runtime=CPU).to_pylist()
    assert {(row["query"], row["target"]) for row in rows if row["target"]} == set(
        zip(ids, ids, strict=True)
    )
    assert sorted(dctgpu.cluster(database, runtime=CPU)["representative"].to_pylist()) == sorted(
        ids
    )


def test_format_6_has_its_labels_names_and_metadata():
    database = dctgpu.Database(PINNED_DIRECTORY / "format6")
    assert database.take_labels(np.arange(3)).to_pylist() == ["x.1.1", None, "y.2"]
    assert database.label_names == {"x.1.1": "β-barrel", "x.1": "Barrels"}
    assert database.metadata == {"name": "Examples", "release": "1"}


@pytest.mark.parametrize("format", [1, 2, 3, 4, 5])
def test_an_earlier_format_takes_labels_and_gives_subsets(tmp_path, format):
    database = copy_pinned_database(format, tmp_path / "database")
    contents = read_contents(database)
    ids = read_ids(database)
    dctgpu.build_db(database, labels=[(ids[1], "a.1", "Globin")])
    assert dctgpu.info(database, verify=True)["format"] == 6
    assert read_contents(database) == contents
    dctgpu.subset(database, tmp_path / "subset", ids=ids)
    assert read_contents(tmp_path / "subset") == contents
    subset = dctgpu.Database(tmp_path / "subset")
    assert subset.take_labels(np.arange(3)).to_pylist() == [None, "a.1", None]
    assert subset.label_names == {"a.1": "Globin"}


def test_the_head_of_format_2_gives_the_domains_that_it_gave(tmp_path):
    (tmp_path / "a.fa").write_text(f">a\n{PROTEINS['DNAK_RICTY']}\n")
    head = PINNED_DIRECTORY / "format2" / "head.safetensors"
    (row,) = dctgpu.domains(tmp_path / "a.fa", head=head, runtime=CPU_FP32).to_pylist()
    assert row["domains"] == "1-383;384-509;510-627"
    confidences = list(map(float, row["boundary_confidence"].split(";")))
    assert confidences == pytest.approx([0.96, 0.95], abs=0.011)
