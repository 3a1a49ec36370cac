import shutil

import numpy as np
import pytest

import dctgpu
from dctgpu import Database
from dctgpu.database.labels import store_labels
from dctgpu.database.writer import DatabaseWriter
from tests.helpers.builds import PROTEIN_COUNT
from tests.helpers.database_files import read_labels
from tests.helpers.support import PROTEINS, read_contents, read_ids, read_sequences

CORRECTIONS = {"p2": PROTEINS["DNAK_RICTY"][:50], "p20": PROTEINS["DNAK_RICTY"][50:120]}


def read_records(database):
    table = Database(database).read(["id", "sequence"], ()).table
    return list(zip(*table.to_pydict().values(), strict=True))


@pytest.fixture
def corrected(input_fasta):
    return {**read_sequences(input_fasta), **CORRECTIONS}


def test_the_result_is_that_of_a_build_from_the_corrected_input(
    run_build, finished_db, corrected, tmp_path, caplog
):
    store_labels(finished_db, {"p2": "a", "p3": "b"})
    sequences = {**corrected, "new": PROTEINS["DNAK_RICTY"][200:230]}
    report = run_build(sequences, finished_db, replace=True)
    assert (report.replaced, report.renamed, report.residues) == (2, 0, 150)
    assert caplog.text == ""
    assert read_labels(finished_db) == ({"p2": "a", "p3": "b"}, {})
    actual = Database(finished_db).read()
    expected = Database(run_build(sequences, tmp_path / "expected").path).read()
    assert actual.table.drop_columns("description") == expected.table.drop_columns("description")
    np.testing.assert_allclose(actual.arrays["dct"], expected.arrays["dct"], atol=1)
    assert run_build(sequences, finished_db, replace=True).replaced == 0
    shutil.rmtree(finished_db / "chunks" / Database(finished_db).manifest.chunks[0].name)
    run_build(sequences, finished_db)
    assert read_records(finished_db) == list(sequences.items())


def test_a_sequence_that_is_stored_with_a_suffix_is_not_embedded_again(
    run_build, finished_db, corrected
):
    run_build(CORRECTIONS, finished_db)
    unrelated_record = read_records(finished_db)[-1]
    report = run_build({"p2": CORRECTIONS["p2"], "p5": "MK"}, finished_db, replace=True)
    assert (report.replaced, report.residues, report.skipped) == (1, 0, 1)
    records = read_records(finished_db)
    assert records[:20] == list(corrected.items())[:20]
    assert records[PROTEIN_COUNT:] == [unrelated_record]
    assert (
        run_build({unrelated_record[0]: CORRECTIONS["p2"]}, finished_db, replace=True).replaced == 1
    )
    assert read_records(finished_db)[PROTEIN_COUNT:] == [(unrelated_record[0], CORRECTIONS["p2"])]


def test_a_failure_before_the_last_commit_leaves_the_old_proteins(
    run_build, finished_db, corrected, monkeypatch
):
    contents = read_contents(finished_db)
    commit = DatabaseWriter.commit

    def fail_last_commit(writer):
        if writer.manifest.is_finished:
            raise OSError("no space")
        commit(writer)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(DatabaseWriter, "commit", fail_last_commit)
        run_build(CORRECTIONS, finished_db, replace=True)
    assert read_contents(finished_db) == contents
    assert run_build(CORRECTIONS, finished_db, replace=True).residues == 0
    assert read_records(finished_db) == list(corrected.items())
    assert (
        len(list(finished_db.glob("chunks/*"))) == dctgpu.info(finished_db, verify=True)["chunks"]
    )


def test_an_existing_index_is_updated(run_build, finished_db, tiny):
    dctgpu.index(finished_db, runtime=tiny)
    run_build(CORRECTIONS, finished_db, replace=True)
    assert dctgpu.info(finished_db, verify=True)["indexed_dct"] == PROTEIN_COUNT
    options = {"k": 1, "evalue": np.inf, "runtime": tiny}
    hits = dctgpu.search(finished_db, finished_db, engine="faiss", **options)
    assert hits["target"].to_pylist() == read_ids(finished_db)
    assert hits == dctgpu.search(finished_db, finished_db, engine="scan", **options)
