"""The commands give the same result for a file, a directory, a database and data in memory."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dctgpu
from dctgpu.commands.training_job import read_training_set
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.training.domain_table import read_domain_table
from tests.helpers.structures import format_globule
from tests.helpers.support import CPU
from tests.helpers.synthetic import create_random_sequences

SEQUENCES = {
    f"sp|P{index}|NAME": sequence
    for index, sequence in enumerate(create_random_sequences([24, 30, 26]))
}


@pytest.fixture(scope="module")
def inputs(tiny, tmp_path_factory):
    """A directory of FASTA files with `SEQUENCES`, and a database of them."""
    directory = tmp_path_factory.mktemp("any_input") / "proteins"
    directory.mkdir()
    for index, (name, sequence) in enumerate(SEQUENCES.items()):
        (directory / f"{index}.fa").write_text(f">{name}\n{sequence}\n")
    report = dctgpu.build_db(iter(SEQUENCES.items()), f"{directory}.dctdb", runtime=tiny)
    return directory, report.path


@pytest.fixture
def embedded_ids(monkeypatch):
    """The ids of the records that pass through the model."""
    ids = []
    embed_tables = ModelLoader.embed_tables

    def record_ids(table):
        ids.extend(table["id"].to_pylist())
        return table

    monkeypatch.setattr(
        ModelLoader,
        "embed_tables",
        lambda self, tables: embed_tables(self, map(record_ids, tables)),
    )
    return ids


@pytest.mark.parametrize("command", ["search", "compare", "domains"])
def test_every_form_gives_the_rows_of_the_database(inputs, tiny, embedded_ids, command):
    directory, database = inputs

    def run_command(source):
        arguments = [source] * (2 if command == "search" else 1)
        return (
            getattr(dctgpu, command)(*arguments, runtime=tiny)
            .combine_chunks()
            .to_string(preview_cols=20)
        )

    expected = run_command(database)
    assert "sp|P2|NAME" in expected
    assert embedded_ids == []
    for source in (directory, iter(SEQUENCES.items())):
        assert run_command(source) == expected
    assert embedded_ids == 2 * list(SEQUENCES)


def test_compare_embeds_only_the_proteins_of_its_pairs(inputs, tiny, embedded_ids):
    rows = dctgpu.compare(SEQUENCES, iter([("P2", "P0")]), runtime=tiny)
    assert embedded_ids == ["sp|P0|NAME", "sp|P2|NAME"]
    expected = dctgpu.compare(inputs[1], [("sp|P2|NAME", "sp|P0|NAME")])
    assert rows.select(range(6)) == expected.select(range(6))


def test_align_reads_a_database_and_memory_by_accession(inputs):
    rows = dctgpu.align(inputs[1], SEQUENCES, pairs={"P2": "P1"}, runtime=CPU)
    (row,) = rows.to_pylist()
    assert (row["query"], row["target"]) == ("sp|P2|NAME", "sp|P1|NAME")
    assert row["query_aln"].replace("-", "").upper() in SEQUENCES["sp|P2|NAME"]


def test_a_saved_job_resumes_with_records_in_memory(tiny, embedded_ids, tmp_path):
    def save_domains(write=None):
        job = dctgpu.stream_domains(iter(SEQUENCES.items()), runtime=tiny)
        dctgpu.save(job, tmp_path / "domains.tsv", write=write)

    def interrupt_after_rows(tables, file):
        list(tables)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save_domains(interrupt_after_rows)
    save_domains()
    assert embedded_ids == list(SEQUENCES)
    assert (tmp_path / "domains.tsv").read_text().count("|NAME") == len(SEQUENCES)


def test_domains_come_as_lists_on_request(inputs, tmp_path):
    (tmp_path / "globule.pdb").write_text(format_globule())
    (row,) = dctgpu.domains(tmp_path, lists=True).to_pylist()
    assert row["domains"] == [[{"start": 1, "end": 125}]]
    dctgpu.save(dctgpu.stream_domains(inputs[1], lists=True), tmp_path / "domains.parquet")
    rows = pq.read_table(tmp_path / "domains.parquet").to_pylist()
    assert [row["domains"] for row in rows] == [
        [[{"start": 1, "end": len(sequence)}]] for sequence in SEQUENCES.values()
    ]


def test_plots_select_from_a_directory(tmp_path):
    for name in ("AF-Q1-F1-model_v4", "AF-Q11-F1-model_v4"):
        (tmp_path / f"{name}.pdb").write_text(format_globule())
    figure = dctgpu.plot_contacts(tmp_path, id="Q1")
    assert figure.axes[0].get_title().startswith("AF-Q1-F1-model_v4_A")


def test_a_file_of_an_input_directory_is_never_the_output(inputs, cli):
    directory, _ = inputs
    code, _, message = cli("align", directory, "-o", directory / "0.fa", "--force")
    assert code != 0
    assert "is an input of this command" in message


@pytest.mark.parametrize(
    "pairs",
    [
        [("P0", "P1", 0.75), ("P0", "unknown", 1)],
        [("P0", "P1", 0.5, 1)],
        {("P0", "P1"): 0.75},
        [pa.table({"id1": ["P0"], "id2": ["P1"], "TM": [0.75]})],
    ],
)
def test_training_data_comes_from_memory(pairs):
    sequences = {f"UniRef50_P{index}": "MKVLAW" for index in range(20)}
    labels = {f"P{index}": f"a.{index % 2}.1.1" for index in range(20)}
    data = read_training_set(sequences, pairs, labels)
    assert data.tm_pairs.target_index.tolist() == [1]
    assert data.tm_pairs.tm_score.tolist() == [0.75]
    assert data.levels[1].tolist() == [0, 1] * 10


def test_reference_domains_come_from_memory():
    table = pa.table({"length": [6], "id": ["P0"], "domains": ["1-2;3-6"]})
    for domains in (table, {"P0": "1-2;3-6"}):
        references = read_domain_table(domains, {"UniRef50_P0": "MKVLAW"})
        assert references["UniRef50_P0"].tolist() == [0, 0, 1, 1, 1, 1]
