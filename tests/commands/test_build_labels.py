"""A build stores labels, and every way of changing or copying a database keeps them."""

import pickle

import cloudpickle
import pytest

import dctgpu
from dctgpu import Database, InputError, Shard
from dctgpu.database.labels import store_labels
from tests.helpers.builds import CHUNK_RESIDUES, PROTEIN_COUNT, open_pipe, read_files
from tests.helpers.database_files import flip_bit, read_labels
from tests.helpers.support import PROTEINS, parse_tsv, write_random_fasta

LABELS = {f"p{index}": f"a.{index % 3}" for index in range(1, PROTEIN_COUNT, 2)}
NAMES = {"a": "All alpha", "a.1": "Globin, like"}
METADATA = {"name": "Test", "licence": "CC BY 4.0"}


@pytest.fixture
def labels_file(tmp_path):
    rows = [f"{protein_id}\t{label}\n" for protein_id, label in LABELS.items()]
    rows += [f"\t{label}\t{name}\n" for label, name in NAMES.items()]
    (tmp_path / "labels.tsv").write_text("id\tlabel\tname\n" + "".join(rows))
    return tmp_path / "labels.tsv"


@pytest.fixture
def labelled_db(finished_db):
    store_labels(finished_db, LABELS, NAMES, METADATA)
    return finished_db


def assert_has_labels(database):
    assert read_labels(database) == (LABELS, NAMES)
    assert Database(database, unfinished=True).metadata == METADATA


def test_a_finished_database_is_labelled_in_place(cli, finished_db, labels_file):
    chunk_files = read_files(finished_db / "chunks")
    options = ["--metadata", "name=Test", "--metadata", "licence=CC BY 4.0"]
    code, _, message = cli("build-db", finished_db, "--labels", labels_file, *options)
    assert code == 0
    assert message.startswith(f"{finished_db}: 30 proteins, 15 of them labelled, ")
    assert_has_labels(finished_db)
    assert read_files(finished_db / "chunks") == chunk_files
    summary = {row["key"]: row["value"] for row in parse_tsv(cli("info", finished_db)[1])}
    assert summary.items() >= {**METADATA, "labelled_proteins": "15"}.items()
    assert cli("build-db", "-o", finished_db, "--labels", "none")[0] == 0
    assert read_labels(finished_db) == ({}, {})


def test_accessions_match_and_unknown_ids_are_counted(run_build, tmp_path, caplog):
    sequences = {"sp|P1|A_HUMAN": PROTEINS["DNAK_RICTY"][:40]}
    run_build(sequences, tmp_path / "db", labels={"id": "label", "P1": "x", "P2": "y"})
    assert read_labels(tmp_path / "db") == ({"sp|P1|A_HUMAN": "x"}, {})
    assert f"ids that are not in {tmp_path / 'db'}: 1, such as 'P2'" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("q1\ta\n", "none of its ids, such as 'q1'"),
        ("p1\ta\np1\tb\n", "already has the label"),
        ("p1\n", "no row has an id and a label"),
    ],
)
def test_a_bad_table_fails_before_any_embedding(run_build, input_fasta, tmp_path, text, message):
    (tmp_path / "labels").write_text(text)
    with pytest.raises(InputError, match=message):  # the first batch would interrupt it instead
        run_build(input_fasta, tmp_path / "db", stop_after=-1, labels=tmp_path / "labels")
    assert not (tmp_path / "db").exists()


def test_an_ambiguous_accession_fails_before_any_embedding(run_build, tmp_path):
    sequences = dict.fromkeys(["sp|P1|A", "tr|P1|B"], PROTEINS["DNAK_RICTY"][:40])
    with pytest.raises(InputError, match="P1 matches 2 proteins"):
        run_build(sequences, tmp_path / "db", stop_after=-1, labels={"P1": "x"})


def test_a_bad_table_for_a_pipe_loses_no_embedding(run_build, input_fasta, labels_file, tmp_path):
    with open_pipe(input_fasta) as pipe, pytest.raises(InputError, match="none of its ids"):
        run_build(pipe, tmp_path / "db", labels={"q1": "a"})
    with open_pipe(input_fasta) as pipe:
        report = run_build(pipe, tmp_path / "db", labels=labels_file, metadata=METADATA)
    assert report.residues == 0
    assert_has_labels(tmp_path / "db")


def test_labels_survive_a_repair_an_append_and_a_restart(
    run_build, labelled_db, input_fasta, tmp_path
):
    flip_bit(labelled_db / "chunks" / "000001" / "dct.npy", 200)
    run_build(input_fasta, labelled_db)
    assert_has_labels(labelled_db)
    run_build(write_random_fasta(tmp_path / "q.fa", 30, 1, "q"), labelled_db, stop_after=1200)
    assert store_labels(labelled_db, {"q0": "dropped"}) == 1
    run_build(write_random_fasta(tmp_path / "r.fa", 2, 2, "r"), labelled_db, restart=True)
    assert_has_labels(labelled_db)
    assert dctgpu.info(labelled_db, verify=True)["labelled_proteins"] == len(LABELS)


def test_labels_survive_a_rebuild(run_build, labelled_db, tmp_path):
    assert_has_labels(run_build(labelled_db, tmp_path / "new").path)


def test_a_merge_keeps_the_labels_of_repeated_and_renamed_records(run_build, labelled_db, tmp_path):
    fasta_paths = [
        write_random_fasta(tmp_path / "same.fa", 2),
        write_random_fasta(tmp_path / "other.fa", 1, seed=1),
    ]
    other = run_build(fasta_paths, tmp_path / "other").path
    renamed_id = Database(other).read(["id"], ()).table["id"][2].as_py()
    labels = {"p0": "b", "p1": "ignored", renamed_id: "c"}
    store_labels(other, labels, {"a": "ignored", "b": "B"}, {"name": "Test", "licence": "CC0"})
    dctgpu.merge([labelled_db, other], tmp_path / "merged")
    expected = ({**LABELS, "p0": "b", renamed_id: "c"}, {**NAMES, "b": "B"})
    assert read_labels(tmp_path / "merged") == expected
    assert Database(tmp_path / "merged").metadata == {"name": "Test", "licence": "CC BY 4.0; CC0"}


def test_shards_take_one_table(run_build, input_fasta, labels_file, tmp_path, caplog):
    paths = [tmp_path / "1", tmp_path / "2"]
    for index, path in enumerate(paths, 1):
        run_build(input_fasta, path, shard=Shard(index, 2), labels=labels_file, metadata=METADATA)
    dctgpu.merge(paths, tmp_path / "merged")
    assert_has_labels(tmp_path / "merged")
    assert caplog.text == ""


def test_the_merge_job_on_slurm_stores_the_labels(tiny, labelled_db, tmp_path, monkeypatch):
    def run_in_process(slurm, directory, work):
        for shard in slurm.shards:
            pickle.loads(cloudpickle.dumps(work.run_shard))(shard)
        pickle.loads(cloudpickle.dumps(work.merge))()

    monkeypatch.setattr("dctgpu.commands.build_on_slurm.run_on_slurm", run_in_process)
    options = {"labels": {"p0": "b"}, "runtime": tiny, "chunk_residues": CHUNK_RESIDUES}
    dctgpu.build_db_on_slurm(labelled_db, tmp_path / "new", dctgpu.Slurm(jobs=2), **options)
    assert read_labels(tmp_path / "new") == ({**LABELS, "p0": "b"}, NAMES)
