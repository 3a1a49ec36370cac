import random
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

import dctgpu
from dctgpu.clustering import neighbors
from dctgpu.clustering.graph import EdgeFinder
from dctgpu.commands import cluster_job
from dctgpu.commands.cluster import stream_cluster
from tests.helpers.datasets import read_sequences
from tests.helpers.family_databases import (
    create_domain,
    create_families,
    create_relative,
    write_family_database,
)
from tests.helpers.sequence_databases import write_sequence_database
from tests.helpers.simulated_device import simulate_device
from tests.helpers.support import CPU, PROTEINS, parse_tsv, read_ids


def list_clusters(table):
    """Return the sorted ids of each cluster, sorted."""
    clusters = defaultdict(list)
    for row in table.to_pylist():
        clusters[row["representative"]].append(row["member"])
    return sorted(map(sorted, clusters.values()))


def group_by_family(ids):
    families = defaultdict(list)
    for protein_id in ids:
        families[protein_id.partition(".")[0]].append(protein_id)
    return sorted(map(sorted, families.values()))


@pytest.fixture
def cluster_proteins(tmp_path_factory):
    def run(proteins, split_segments=True, **options):
        path = tmp_path_factory.mktemp("proteins") / "in.dctdb"
        write_family_database(path, proteins, split_segments)
        return dctgpu.cluster(path, **{"runtime": CPU, **options})

    return run


@pytest.fixture
def small_chunks(monkeypatch):
    """A few hundred nodes then take several chunks, and an index that misses neighbors."""
    monkeypatch.setattr(cluster_job, "CHUNK_NODES", 50)
    monkeypatch.setattr(neighbors, "MAX_EXACT_TARGETS", 0)
    monkeypatch.setattr(neighbors, "MAX_EXACT_QUERIES", 20)
    monkeypatch.setattr(neighbors, "LIST_SIZE", 20)
    monkeypatch.setattr(neighbors, "PROBE_COUNT", 1)


@pytest.fixture(scope="module")
def borderline_proteins():
    """Scores near the threshold, where any change of the graph shows, and duplicates for ties."""
    proteins = create_families(15, 10, cosine=0.7, identity=0.55)
    return proteins | {f"{name}copy": proteins[name] for name in list(proteins)[::7]}


@pytest.fixture(scope="module")
def borderline_db(borderline_proteins, tmp_path_factory):
    path = tmp_path_factory.mktemp("borderline") / "in.dctdb"
    return write_family_database(path, borderline_proteins)


@pytest.fixture(scope="module")
def fusions():
    """Three proteins for each architecture, such as `AB.0`. `A` is most of `AAAB` and `AAAC`."""
    rng = np.random.default_rng(0)
    parents = {name: create_domain(rng) for name in "ABC"}
    return {
        f"{architecture}.{member}": [create_relative(parents[name], rng) for name in architecture]
        for architecture in ("A", "B", "AA", "AB", "AC", "AAAB", "AAAC")
        for member in range(3)
    }


def test_real_homologs_share_a_cluster_and_rows_have_the_scores_of_compare(example_db):
    table = dctgpu.cluster(example_db, runtime=CPU)
    assert sorted(table["member"].to_pylist()) == sorted(read_ids(example_db))
    clusters = [{name.split("|")[2] for name in ids} for ids in list_clusters(table)]
    globins = {"HBB_LITCT", "P91600_CHITU"}
    assert globins in clusters
    rows = [row for row in table.to_pylist() if row["member"].split("|")[2] in globins]
    pairs = [(row["representative"], row["member"]) for row in rows]
    expected = dctgpu.compare(example_db, pairs)["score"].to_pylist()
    assert [row["score"] for row in rows] == pytest.approx(expected, abs=0.05)
    assert max(row["evalue"] for row in rows) < 1e-3


def test_each_level_joins_more_remote_relatives(cluster_proteins):
    similarities = {"family": (0.99, 0.97), "superfamily": (0.8, 0.8), "fold": (0.8, 0)}
    proteins = {
        f"{level}.{name}": domains
        for seed, (level, (cosine, identity)) in enumerate(similarities.items())
        for name, domains in create_families(1, 2, seed, cosine=cosine, identity=identity).items()
    }
    for index, level in enumerate(similarities):
        clusters = list_clusters(cluster_proteins(proteins, level=level))
        joined = {ids[0].partition(".")[0] for ids in clusters if len(ids) == 2}
        assert joined == set(list(similarities)[: index + 1])


def test_a_family_of_many_near_duplicates_stays_whole(cluster_proteins):
    """Every neighbor of a protein is in its own subfamily."""
    rng = np.random.default_rng(0)
    parents = [create_domain(rng) for _ in range(2)]
    proteins = {}
    for family, parent in enumerate(parents):
        for subfamily in range(neighbors.NEIGHBOR_COUNT + 3):
            founder = create_relative(parent, rng, cosine=0.85)
            for member in range(neighbors.NEIGHBOR_COUNT + 3):
                proteins[f"{family}.{subfamily}.{member}"] = [create_relative(founder, rng, 0.999)]
    assert list_clusters(cluster_proteins(proteins)) == group_by_family(proteins)


@pytest.mark.parametrize("level", ["superfamily", "fold"])
def test_a_shared_domain_does_not_join_whole_proteins(cluster_proteins, fusions, level):
    assert list_clusters(cluster_proteins(fusions, level=level)) == group_by_family(fusions)


def test_domains_cluster_across_architectures(cluster_proteins, fusions):
    expected = defaultdict(list)
    for protein_id in fusions:
        for index, name in enumerate(protein_id.partition(".")[0]):
            expected[name].append(f"{protein_id}_{index + 1}")
    actual = list_clusters(cluster_proteins(fusions, domains=True))
    assert actual == sorted(map(sorted, expected.values()))


def test_domains_without_a_vector_of_their_own_cluster_by_sequence(cluster_proteins):
    rng = np.random.default_rng(0)
    parents = [create_domain(rng) for _ in range(3)]
    proteins = {name: [create_relative(parent, rng) for parent in parents] for name in "xy"}
    actual = list_clusters(cluster_proteins(proteins, split_segments=False, domains=True))
    assert actual == [["x_1", "y_1"], ["x_2", "y_2"], ["x_3", "y_3"]]


def test_disordered_proteins_join_only_by_sequence(cluster_proteins, caplog):
    rng = np.random.default_rng(0)
    parent = create_domain(rng)._replace(is_disordered=True)
    proteins = {f"{index}.0": [create_relative(parent, rng, identity=0)] for index in range(12)}
    proteins["0.1"] = [create_relative(proteins["0.0"][0], rng, identity=0.9)]
    assert list_clusters(cluster_proteins(proteins)) == group_by_family(proteins)
    assert len(cluster_proteins(proteins, domains=True)) == 0
    assert "no domains" in caplog.text


def test_identical_sequences_share_a_cluster_even_without_evidence(cluster_proteins):
    unknown = create_domain(np.random.default_rng(0))._replace(sequence="X" * 40)
    table = cluster_proteins({"b": [unknown], "a": [unknown]})
    assert table["representative"].to_pylist() == ["a", "a"]
    assert table["member"].to_pylist() == ["a", "b"]


def test_order_and_device_change_nothing(cluster_proteins, borderline_proteins, small_chunks):
    expected = cluster_proteins(borderline_proteins)
    assert 15 < len(list_clusters(expected)) < 120
    items = list(borderline_proteins.items())
    random.Random(0).shuffle(items)
    with simulate_device() as device:
        actual = cluster_proteins(dict(items), runtime=replace(CPU, device="cuda"))
    assert {"scan", "smith_waterman_scores"} <= set(device.kernel_calls)
    assert actual.equals(expected)


def test_shards_compute_each_chunk_once(cli, borderline_db, small_chunks, tmp_path, monkeypatch):
    _, expected, _ = cli("cluster", borderline_db)
    chunk_sizes = []
    find_edges = EdgeFinder.find_edges

    def record_chunk(self, nodes, level):
        chunk_sizes.append(len(nodes))
        return find_edges(self, nodes, level)

    monkeypatch.setattr(EdgeFinder, "find_edges", record_chunk)
    output = tmp_path / "clusters.tsv"
    assert cli("cluster", borderline_db, "-o", output, "--shard", "1/2") == (0, "", "")
    assert len(chunk_sizes) == 2
    assert not output.exists()
    assert cli("cluster", borderline_db, "-o", output) == (0, "", "")
    assert chunk_sizes == [50] * 3
    assert output.read_text() == expected
    assert list(tmp_path.glob("*parts")) == []


@pytest.mark.parametrize("suffix", [".tsv", ".parquet"])
def test_update_keeps_the_clusters_and_assigns_new_proteins(cli, tmp_path, suffix):
    proteins = create_families(3, 5)
    proteins["=0.5"] = proteins.pop("0.0")
    old_pairs = [("0.1", "0.1"), ("0.1", "=0.5"), ("1.3", "1.3"), ("1.4", "1.4")]
    old_ids = [member for _, member in old_pairs]
    old_db = write_family_database(tmp_path / "old.dctdb", {key: proteins[key] for key in old_ids})
    previous = tmp_path / f"old{suffix}"
    dctgpu.save(stream_cluster(old_db, update=old_pairs), previous)
    database = write_family_database(tmp_path / "all.dctdb", proteins)
    exit_code, output, message = cli("cluster", database, "--update", previous)
    assert (exit_code, message) == (0, "")
    representatives = {row["member"]: row["representative"] for row in parse_tsv(output)}
    assert {representatives[name] for name in ("'=0.5", "0.1", "0.2", "0.3", "0.4")} == {"0.1"}
    assert (representatives["1.3"], representatives["1.4"]) == ("1.3", "1.4")
    assert {representatives[f"1.{member}"] for member in range(3)} <= {"1.3", "1.4"}
    assert len({representatives[f"2.{member}"] for member in range(5)}) == 1
    assert len(set(representatives.values())) == 4


def test_update_finds_its_columns_by_name(borderline_db, tmp_path):
    expected = dctgpu.cluster(borderline_db)
    reordered = expected.select(["score", "member", "representative"])
    dctgpu.save(reordered, tmp_path / "old.tsv")
    for previous in (reordered, tmp_path / "old.tsv"):
        assert dctgpu.cluster(borderline_db, update=previous).equals(expected)


@pytest.mark.parametrize("domains", [False, True])
def test_representatives_are_written_as_fasta_and_as_a_database(fusions, tmp_path, domains):
    database = write_family_database(tmp_path / "in.dctdb", fusions)
    for name in ("out.fa.gz", "out.dctdb"):
        table = dctgpu.cluster(database, domains=domains, representatives=tmp_path / name)
    sequences = {}
    for protein_id, parts in fusions.items():
        sequences[protein_id] = "".join(domain.sequence for domain in parts)
        sequences |= {f"{protein_id}_{n}": domain.sequence for n, domain in enumerate(parts, 1)}
    expected = {name: sequences[name] for name in table["representative"].to_pylist()}
    assert read_sequences(tmp_path / "out.fa.gz") == expected
    stored = dctgpu.Database(tmp_path / "out.dctdb").read().table.to_pydict()
    assert dict(zip(stored["id"], stored["sequence"], strict=True)) == expected
    assert len(dctgpu.domains(tmp_path / "out.dctdb")) == len(expected)


def test_an_interrupted_run_does_not_embed_fasta_again(cli, tmp_path, monkeypatch):
    fasta = tmp_path / "in.fa"
    fasta.write_text(f">a\n{PROTEINS['HBB_LITCT'][:30]}\n>b\n{PROTEINS['HBB_LITCT'][:29]}\n")
    arguments = "cluster", fasta, "-o", tmp_path / "out.tsv"

    def fail(*_):
        raise dctgpu.DctgpuError("interrupted")

    with monkeypatch.context() as patch:
        patch.setattr(EdgeFinder, "find_edges", fail)
        assert cli(*arguments)[0] == 1
    monkeypatch.setattr("dctgpu.pipeline.Pipeline.launch_forward", fail)
    assert cli(*arguments)[0] == 0
    rows = parse_tsv((tmp_path / "out.tsv").read_text())
    assert len(rows) == 2
    assert rows[0]["representative"] == rows[1]["representative"]
    assert list(tmp_path.glob("*parts")) == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("{database} --representatives {directory}/out.txt", "must end in .fa"),
        ("{database} --representatives {database}", "exists already"),
        ("{fasta} --representatives {fasta} --force", "input"),
        ("{database} --shard 1/2", "must be a file"),
        ("{fasta} --shard 1/2 -o {directory}/out.tsv", "run build-db"),
        ("{database} --update {directory}/conflict.tsv", "'0.1' is in two clusters"),
        ("{database} --domains --update {directory}/conflict.tsv", "--domains must be given"),
        ("{database} --update {directory}/conflict.parquet", "not a Parquet table"),
        ("{fasta} --update {directory}/missing.tsv", "missing.tsv: no such file"),
        ("{directory}/no_head.dctdb", "no structure vectors"),
        ("{fasta} --model {model}", "bundled head is for ESM-2 t30"),
    ],
)
def test_bad_usage_gets_one_line(cli, borderline_db, tiny_model, tmp_path, arguments, expected):
    fasta = tmp_path / "in.fa"
    fasta.write_text(">a\nACDEFGHIK\n")
    for suffix in ("tsv", "parquet"):
        (tmp_path / f"conflict.{suffix}").write_text("0.0\t0.1\n0.1\t0.2\n")
    write_sequence_database(tmp_path / "no_head.dctdb", ["ACDEFGHIK"])
    values = {"database": borderline_db, "directory": tmp_path, "fasta": fasta, "model": tiny_model}
    exit_code, output, message = cli("cluster", *arguments.format(**values).split())
    assert exit_code in (1, 2)
    assert expected in message
    assert (output, message.count("\n")) == ("", 1)
