import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import dctgpu
from dctgpu import DatabaseError, Method, Shard
from dctgpu.commands import search_job
from dctgpu.core.weights import Weights
from dctgpu.database.compact import ChunkContents, write_new_database
from tests.helpers.support import CPU, EXAMPLES, PROTEINS, parse_tsv, write_random_fasta


@pytest.mark.parametrize("rank", ["structure", "dct"])
def test_remote_homologs_come_first(example_db, query_db, rank):
    hits = dctgpu.search(query_db, example_db, k=1, rank=rank, columns=["target_description"])
    redoxin, kinase, cytochrome = hits["target_description"].to_pylist()
    assert "hioredoxin" in redoxin or "Glutathione" in redoxin
    assert "kinase" in kinase
    assert "Cytochrome" in cytochrome


def test_fasta_and_database_queries_agree(example_db, query_db):
    expected = dctgpu.search(query_db, example_db)
    assert dctgpu.search(EXAMPLES / "query.fa", example_db, runtime=CPU) == expected


@pytest.mark.parametrize("rank", ["structure", "dct"])
def test_a_protein_finds_itself_first_and_scores_descend(example_db, rank):
    hits = dctgpu.search(example_db, example_db, k=6, rank=rank, evalue=math.inf)
    assert (np.diff(np.reshape(hits["score"], (-1, 6))) <= 0).all()
    for row in hits.to_pylist()[::6]:
        assert row["query"] == row["target"] and row["evalue"] < 1e-9 and row["tm_score"] > 0.97


def test_evalues_filter_the_hits_and_grow_with_the_database(example_db, query_db, tmp_path):
    all_hits = dctgpu.search(query_db, example_db, evalue=math.inf).to_pylist()
    targets = dctgpu.search(query_db, example_db, evalue=0.1)["target"].to_pylist()
    assert targets == [row["target"] for row in all_hits if row["evalue"] <= 0.1]
    assert 0 < len(targets) < len(all_hits) / 3
    dctgpu.merge([example_db, query_db], tmp_path / "larger")
    larger_hits = dctgpu.search(query_db, tmp_path / "larger", k=2).to_pylist()
    assert larger_hits[1]["evalue"] == pytest.approx(all_hits[0]["evalue"] * 28 / 25)


def test_the_default_k_is_200_and_100_in_dctdomain_format(cli, tiny, tmp_path):
    query = tmp_path / "query"
    database = tmp_path / "db"
    dctgpu.build_db(write_random_fasta(tmp_path / "query.fa", 1), query, runtime=tiny)
    dctgpu.build_db(write_random_fasta(tmp_path / "db.fa", 210), database, runtime=tiny)
    assert len(dctgpu.search(query, database)) == 200
    assert len(parse_tsv(cli("search", query, database)[1])) == 200
    assert cli("search", query, database, "--format", "dctdomain")[1].count("Query") == 100


def test_repeats_and_random_sequences_have_no_significant_hit(example_db, tmp_path):
    fasta = write_random_fasta(tmp_path / "decoys.fa", 8)
    fasta.write_text(fasta.read_text() + f">q\n{'Q' * 80}\n>gp\n{'GPP' * 40}\n")
    assert len(dctgpu.search(fasta, example_db, evalue=0.001, runtime=CPU)) == 0


def test_a_database_without_a_head_ranks_by_fingerprints_and_warns(cli, example_db, tmp_path):
    (tmp_path / "in.fa").write_text(f">a\n{PROTEINS['HBB_LITCT']}\n")
    dctgpu.build_db(tmp_path / "in.fa", tmp_path / "db", head="none", runtime=CPU)
    for query, target in ((example_db, tmp_path / "db"), (tmp_path / "db", example_db)):
        _, output, message = cli("search", query, target)
        assert "ranking by DCT fingerprints" in message
        rows = parse_tsv(output)
        assert {row["tm_score"] for row in rows} == {"NA"}
        assert all(row["score"] == row["similarity"] for row in rows)
        assert cli("search", query, target, "--rank", "structure")[0] == 1


def test_databases_with_different_settings_are_rejected(tiny, tmp_path):
    fasta = write_random_fasta(tmp_path / "in.fa", 2)
    dctgpu.build_db(fasta, tmp_path / "query", method=Method(window=500), runtime=tiny)
    dctgpu.build_db(fasta, tmp_path / "db", method=Method(window=600), runtime=tiny)
    with pytest.raises(DatabaseError, match="window 500 and 600"):
        dctgpu.search(tmp_path / "query", tmp_path / "db")


def test_a_database_uses_its_own_copy_of_the_head(example_db, tmp_path):
    source = dctgpu.Database(example_db)
    tensors = dict(source.head.tensors)
    tensors["chance.log_chance"] = tensors["chance.log_chance"] - math.log(10)
    head = Weights.from_tensors(tensors, source.head.kind, source.head.model_digest)
    config = replace(source.config, head=head.digest)
    database = tmp_path / "db"
    write_new_database(database, config, head, [ChunkContents(source.read())])
    vectors = source.read().arrays["structure"][:5]
    bundled_evalues = np.asarray(dctgpu.search_vectors(vectors, example_db, k=1)["evalue"])
    evalues = np.asarray(dctgpu.search_vectors(vectors, database, k=1)["evalue"])
    assert evalues / bundled_evalues == pytest.approx(0.1, rel=1e-3)


def test_a_search_resumes_and_its_shards_add_up(example_db, tmp_path, monkeypatch):
    monkeypatch.setattr(search_job, "MAX_CHUNK_HITS", 15)  # five queries in each input chunk
    output = tmp_path / "hits.tsv"

    def interrupt(progress):
        if progress.done > 3000:
            raise KeyboardInterrupt

    def save_lines(path, progress=None, **options):
        job = dctgpu.stream_search(example_db, example_db, k=3, progress=progress)
        dctgpu.save(job, path, **options)
        return path.read_text().splitlines()

    with suppress(KeyboardInterrupt):
        save_lines(output, interrupt)
    assert not output.exists()
    progress_reports = []
    resumed_lines = save_lines(output, progress_reports.append)
    assert progress_reports[0].done > 3000
    assert resumed_lines == save_lines(tmp_path / "plain.tsv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["hits.tsv", "plain.tsv"]
    shard_lines = []
    for shard_number in (1, 2):
        _, *lines = save_lines(tmp_path / f"{shard_number}.tsv", shard=Shard(shard_number, 2))
        shard_lines += lines
    assert sorted(shard_lines) == sorted(resumed_lines[1:])


def test_corrupt_saved_rows_are_computed_again(example_db, tmp_path, monkeypatch):
    monkeypatch.setattr(search_job, "MAX_CHUNK_HITS", 15)  # five input chunks
    job = dctgpu.stream_search(example_db, example_db, k=3)
    expected = list(job.run(Shard(), tmp_path))
    modified, truncated, emptied, overwritten, intact = sorted(tmp_path.iterdir())
    content = modified.read_bytes()
    modified.write_bytes(content.replace(b"sp|", b"sq|", 1))
    assert modified.read_bytes() != content
    truncated.write_bytes(truncated.read_bytes()[:-9])
    emptied.write_bytes(b"")
    overwritten.write_bytes(intact.read_bytes())
    assert list(job.run(Shard(), tmp_path)) == expected


def test_one_generator_may_be_both_the_queries_and_the_targets(tiny):
    sequences = iter(["MKVLAAGIVGLLLAQ" * 3, "DEHHWYPRSTNCKDE" * 3])
    hits = dctgpu.search(sequences, sequences, k=1, runtime=tiny)
    assert len(hits) == 2 and hits["query"] == hits["target"]
