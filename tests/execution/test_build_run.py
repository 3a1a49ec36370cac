"""Resuming and restarting a build."""

import gzip
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dctgpu
from dctgpu import DatabaseError, InputError, Shard
from dctgpu.execution import chunk_reader
from tests.helpers.builds import PROTEIN_COUNT, open_pipe, read_files
from tests.helpers.support import read_contents, write_random_fasta


def write_truncated_archive(path, fasta):
    """The error comes only after the records that a build reads ahead."""
    padding = ">p\nMKVLAW\n" * 5000
    path.write_bytes(gzip.compress((fasta.read_text() + padding).encode())[:-10])
    return path


def test_an_interrupted_build_is_not_searchable_and_resumes(
    run_build, input_fasta, finished_db, tmp_path
):
    database = tmp_path / "db"
    run_build(input_fasta, database, stop_after=1000)
    with pytest.raises(DatabaseError, match="not finished"):
        dctgpu.search(finished_db, database)
    assert 0 < len(dctgpu.Database(database, unfinished=True)) < PROTEIN_COUNT
    assert 0 < run_build(input_fasta, database, chunk_residues=None).added < PROTEIN_COUNT
    assert read_files(database) == read_files(finished_db)


def test_a_changed_input_does_not_resume(run_build, input_fasta, tmp_path):
    database = tmp_path / "db"
    run_build(input_fasta, database, stop_after=1000)
    other_fasta = write_random_fasta(tmp_path / "other.fa", PROTEIN_COUNT, seed=1)
    shorter_fasta = write_random_fasta(tmp_path / "shorter.fa", 2)
    for fasta in (other_fasta, shorter_fasta):
        with pytest.raises(DatabaseError, match="not the one that this build began with"):
            run_build(fasta, database)
    assert run_build(shorter_fasta, database, restart=True).proteins == 2


def test_restart_never_drops_a_finished_shard(run_build, input_fasta, tmp_path):
    options = {"shard": Shard(1, 2), "restart": True}
    database = run_build(input_fasta, tmp_path / "db", **options).path
    expected = read_files(database)
    (tmp_path / "invalid.fa").write_text("not FASTA\n")
    with pytest.raises(InputError):
        run_build(tmp_path / "invalid.fa", database, **options)
    other_fasta = write_random_fasta(tmp_path / "other.fa", PROTEIN_COUNT, seed=1)
    with pytest.raises(DatabaseError, match="it is a finished shard"):
        run_build(other_fasta, database, **options)
    assert run_build(input_fasta, database, **options).added == 0
    assert read_files(database) == expected


@pytest.mark.parametrize("shard", [Shard(), Shard(1, 2)])
def test_restart_drops_nothing_until_the_input_is_validated(
    run_build, input_fasta, tmp_path, monkeypatch, shard
):
    monkeypatch.setattr(chunk_reader, "READ_AHEAD_RESIDUES", 1)
    database = tmp_path / "db"
    run_build(input_fasta, database, stop_after=700, shard=shard)
    expected = read_files(database)
    other_fasta = write_random_fasta(tmp_path / "other.fa", PROTEIN_COUNT, seed=1)
    truncated = write_truncated_archive(tmp_path / "truncated.fa.gz", other_fasta)
    (tmp_path / "short.fa").write_text(">a\nMK\n")
    with open_pipe(truncated) as pipe:
        for invalid_input in (truncated, pipe, tmp_path / "short.fa"):
            with pytest.raises(InputError):
                run_build(invalid_input, database, restart=True, shard=shard)
            assert expected.items() <= read_files(database).items()
    with open_pipe(other_fasta) as pipe:
        run_build(pipe, database, restart=True, shard=shard)
    reference_db = run_build(other_fasta, tmp_path / "reference", shard=shard).path
    assert read_contents(database) == read_contents(reference_db)
    assert len(list(database.glob("chunks/*"))) == dctgpu.info(database)["chunks"]


class BuildStep(NamedTuple):
    seed: int
    protein_count: int
    interruptions: list[int]  # the `stop_after` of each run before the one that finishes
    is_merged: bool  # built separately and merged, rather than appended


BUILD_STEPS = st.builds(
    BuildStep,
    seed=st.integers(0, 2),
    protein_count=st.integers(1, 16),
    interruptions=st.lists(st.integers(0, 900), max_size=2),
    is_merged=st.booleans(),
)


@settings(max_examples=12)
@given(st.lists(BUILD_STEPS, min_size=1, max_size=4))
def test_any_sequence_of_builds_interruptions_and_merges(run_build, tmp_path_factory, steps):
    directory = tmp_path_factory.mktemp("steps")
    database = directory / "db"
    sequences = []
    for index, step in enumerate(steps):
        fasta = write_random_fasta(directory / f"{index}.fa", step.protein_count, step.seed)
        sequences += fasta.read_text().splitlines()[1::2]
        output = directory / f"separate{index}" if step.is_merged and index > 0 else database
        for stop_after in [*step.interruptions, None]:
            run_build(fasta, output, stop_after=stop_after)
        if output != database:
            dctgpu.merge([database, output], directory / f"merged{index}")
            database = directory / f"merged{index}"
    columns, _, _ = read_contents(database)
    distinct_sequences = list(dict.fromkeys(sequences))
    assert columns["sequence"] == distinct_sequences
    assert len(set(columns["id"])) == len(distinct_sequences)
