import math

import pytest

import dctgpu
from dctgpu.retrieval import hit_vectors
from dctgpu.retrieval.candidates import add_seed_matches
from dctgpu.retrieval.vector_store import VectorStore


@pytest.fixture
def read_array_names(monkeypatch):
    """The arrays that are gathered from a `VectorStore`, one entry for each read."""
    names = []
    take = VectorStore.take

    def record_take(store, protein_indices, array_names):
        names.extend(array_names)
        return take(store, protein_indices, array_names)

    monkeypatch.setattr(VectorStore, "take", record_take)
    return names


@pytest.mark.parametrize("evalue", [0.1, math.inf])
def test_the_stages_after_retrieval_gather_each_target_array_once(
    example_db, query_db, read_array_names, monkeypatch, evalue
):
    def retrieve_unrecorded(*arguments):
        hits = add_seed_matches(*arguments)
        read_array_names.clear()
        return hits

    monkeypatch.setattr("dctgpu.retrieval.searcher.add_seed_matches", retrieve_unrecorded)
    dctgpu.search(query_db, example_db, evalue=evalue)
    assert sorted(read_array_names) == ["dct", "handicap", "size", "structure"]


def test_several_batches_give_the_hits_of_one(example_db, read_array_names, monkeypatch):
    columns = "query,target,target_domain,similarity,score,direct_score"
    expected = dctgpu.search(example_db, example_db, columns=columns)
    read_array_names.clear()
    monkeypatch.setitem(hit_vectors.TARGET_BATCH_SIZE, "cpu", 4)
    assert dctgpu.search(example_db, example_db, columns=columns) == expected
    assert read_array_names.count("dct") == math.ceil(25 / 4)
