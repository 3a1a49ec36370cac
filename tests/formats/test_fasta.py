"""The FASTA reader."""

import bz2
import gzip
import io
import lzma
import os
import signal
import subprocess
import sys
import tracemalloc

import pytest
import xopen
from hypothesis import given
from hypothesis import strategies as st

import dctgpu
from dctgpu import InputError
from dctgpu.database.records import RecordDeduplicator
from dctgpu.execution.chunk_reader import ChunkReader, read_records
from dctgpu.formats import fasta, fasta_records
from dctgpu.formats.record_reader import RecordReader
from tests.helpers.support import DATA, ROOT, needs_data, parse_tsv, write_random_fasta

CLEAN_FASTA = ">sp|P1|A_B Protéine one\nMKVLAAGIVG\nLLHEW\n>b\nMSTNPKPQRK\n"
RECORDS = [("sp|P1|A_B", "Protéine one", "MKVLAAGIVGLLHEW"), ("b", "", "MSTNPKPQRK")]


@pytest.fixture(scope="module")
def write_input(tmp_path_factory):
    def write(data, name="input"):
        path = tmp_path_factory.mktemp("text") / name
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write


def read_fasta(path):
    return [record[:3] for record in RecordReader(path)]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN_FASTA,
        CLEAN_FASTA.rstrip(),
        CLEAN_FASTA.replace("\n", "\r\n"),
        CLEAN_FASTA.replace("\n", "\r"),
        CLEAN_FASTA.replace("\n", " \n\n"),
        CLEAN_FASTA.replace(">", "\ufeff> "),
        CLEAN_FASTA.replace("B Prot", "B\tProt"),
        CLEAN_FASTA.replace("MKVLAAGIVG", "  1 mkvla agivg").replace("HEW", "H--E.W*"),
        "; a comment\n" + CLEAN_FASTA.replace("LLHEW", "# another\nLLHEW"),
        gzip.compress(CLEAN_FASTA.encode(), mtime=0),
        gzip.compress(CLEAN_FASTA[:30].encode(), mtime=0)
        + gzip.compress(CLEAN_FASTA[30:].encode(), mtime=0),
        bz2.compress(CLEAN_FASTA.encode()),
        lzma.compress(CLEAN_FASTA.encode()),
        CLEAN_FASTA + "\0",
        CLEAN_FASTA.rstrip() + "\0",
        CLEAN_FASTA.replace(">b", "\0#10\t1\n\0>b"),
        CLEAN_FASTA.replace("\n>b", ">b"),
        CLEAN_FASTA.replace(">b", "//\n  >b"),
        CLEAN_FASTA.replace(">b", "#>c\n#MKVLAW\n>b"),
        CLEAN_FASTA.replace("LLHEW", "11. LL HEW."),
        CLEAN_FASTA.replace("MKVLAAGIVG\n", "Mkvlaagivg ").replace("LLHEW", "llhew"),
    ],
    ids=range(21),
)
@pytest.mark.parametrize("name", ["input", "misnamed.gz"])
def test_common_layouts_and_compressions(write_input, data, name):
    assert read_fasta(write_input(data, name)) == RECORDS


def test_zstd_is_decompressed(tmp_path):
    with xopen.xopen(tmp_path / "a.zst", "w", threads=0) as file:
        file.write(CLEAN_FASTA)
    assert read_fasta(tmp_path / "a.zst") == RECORDS


def test_rare_letters_keep_their_positions(write_input):
    assert read_fasta(write_input(">a\nBZUOXJ*K*\n"))[0][2] == "BZUOXXXK"


def test_poly_a_and_glycine_rich_proteins_are_not_dna(write_input):
    assert len(read_fasta(write_input(">a\n" + "A" * 99 + "\n>b\n" + "GGAGT" * 30))) == 2
    assert len(read_fasta(write_input(CLEAN_FASTA + ">c\nACGTAC\n>d\n" + "GATC" * 9 + "P\n"))) == 4


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ("", "empty"),
        ("\n\n", "empty"),
        ("@read\nACGT\n+\nIIII\n", "FASTQ"),
        (">gene\nATGGCGTNNACCTGA\n", "DNA"),
        (">rna\nauggcguaccuga\n", "DNA or RNA"),
        ("MKVLAAGIVG\n", "not FASTA"),
        (CLEAN_FASTA.encode("utf-16"), "UTF-16"),
        (">a\nMKV?LA\n>b\nNo such entry\n", r"record 1 \(a\).*'\?' at residue 4"),
        ("#>a\n#MKVLA\n", "empty"),
        (gzip.compress(CLEAN_FASTA.encode(), mtime=0)[:-12], "truncated"),
        (gzip.compress(CLEAN_FASTA.encode(), mtime=0)[:-8] + bytes(8), "CRC"),
        (lzma.compress(CLEAN_FASTA.encode())[:40] + bytes(90), "corrupt"),
    ],
    ids=range(12),
)
def test_bad_input_names_the_file_and_the_reason(write_input, data, reason):
    with pytest.raises(InputError, match=f"^[^\n]*input[^\n]*{reason}[^\n]*$"):
        read_fasta(write_input(data))


@given(
    st.lists(st.tuples(st.text("abc|_.1", min_size=1), st.text("DEFHIKLMPQ")), min_size=1),
    st.integers(1, 80),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from([str.upper, str.lower]),
)
def test_any_layout_round_trips(write_input, records, width, newline, case):
    lines = []
    for name, text in records:
        lines += [
            f">{name}",
            *(case(text[start : start + width]) for start in range(0, len(text), width)),
        ]
    assert read_fasta(write_input(newline.join(lines))) == [
        (name, "", text) for name, text in records
    ]


@needs_data
def test_the_test_files_of_other_parsers_are_read():
    errors = {}
    for path in (DATA / "fasta_tests").glob("*/*"):
        try:
            assert all(
                record.sequence.isupper() or not record.sequence for record in RecordReader(path)
            )
        except InputError as error:
            errors[path.name] = str(error)
    assert "not FASTA" in errors.pop("aster_pearson.pro")
    assert all("DNA" in reason for reason in errors.values()), errors
    directory = DATA / "fasta_tests" / "biopython"
    assert read_fasta(directory / "aster_blast.pro") == read_fasta(directory / "aster.pro")


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (">x\nSequence unavailable", "text instead of residues: 'Sequence unavailable'"),
        (">x\nNO SEQUENCE FOUND", "text instead of residues"),
        (">x\nno sequence found", "text instead of residues"),
        (">x\nUnknown", "text instead of residues"),
        (">x\nunknown", "text instead of residues"),
        (">x\nMET LYS VAL LEU", "text instead of residues"),
        (">x\nMET-LYS-VAL-LEU", "text instead of residues"),
        (">x\nAc-SYSMEHFRW-NH2", "text instead of residues"),
        (">x\nH-SYSMEHFRW-OH", "text instead of residues"),
        (">x\nMetLysValLeuAla", "text instead of residues"),
        (">x\nMKVLAW\n\nThe server timed out.", "text instead of residues: 'The server"),
        (">x\nMKVLAW\nsee text", "text instead of residues"),
        (">x\nMKVLAW\nLength:6", "text instead of residues"),
        (">x\nMKVLAW\n[success]", "not an amino acid: '[' at residue 7"),
        (">x\nMKV\0\0\0\0LAW", "not an amino acid: 0x00 at residue 4"),
        (">x\nMKV\udce9LAW", "not an amino acid: 0xe9 at residue 4"),
        ("; >x\nMSTNPKPQRK", "header commented out"),
        (">ss_dssp\nCCHHHHHEEEC", "HH-suite annotation"),
        (">x\natggcgtnnacctgaRatggcg", "DNA or RNA"),
        (">x mol:na length:8\nTTTTTTTT", "DNA or RNA"),
    ],
)
def test_a_bad_record_is_skipped_with_its_reason(write_input, entry, reason):
    text = CLEAN_FASTA.replace(">b", f"{entry}\n>b")
    (input_chunk,) = ChunkReader(
        RecordReader(write_input(text.encode(errors="surrogateescape"))), RecordDeduplicator(), 999
    )
    assert input_chunk.records["sequence"].to_pylist() == [record[2] for record in RECORDS]
    (skipped,) = input_chunk.skipped.to_pylist()
    assert skipped["record"] == 2
    assert skipped["reason"].startswith(reason)


def test_a_skipped_record_does_not_hide_a_valid_duplicate(write_input):
    assert read_records(write_input("#>a\nMKVLAW\n>a\nMKVLAW\n"))["id"].to_pylist() == ["a"]


def test_commands_list_skipped_records_and_continue(cli, write_input, tiny_model, tmp_path):
    placeholders = "".join(f">gene{index}\nSequence unavailable\n" for index in range(40))
    path = write_input(placeholders + ">odd\nMKV?LAW\n" + CLEAN_FASTA)
    code, output, message = cli("domains", path, "--published", "--model", tiny_model)
    assert code == 0
    assert [row["id"] for row in parse_tsv(output)] == ["sp|P1|A_B", "b"]
    assert f"{path}, record 41 (odd) is skipped: not an amino acid" in message
    assert "records skipped: 41 (text instead of residues: 40; not an amino acid: 1)" in message
    assert message.count("\n") == 5
    assert cli("build-db", path, "-o", tmp_path / "db", "--model", tiny_model)[0] == 0
    assert dctgpu.Database(tmp_path / "db").read_skipped()["record"].to_pylist() == [*range(1, 42)]


def test_a_long_nucleotide_record_does_not_reject_the_proteins(write_input):
    assert read_fasta(write_input(">genome\n" + "ACGT" * 2000 + "\n" + CLEAN_FASTA)) == RECORDS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (">a\nMKV.LAW.\n", ["MKVXLAW"]),
        (">a\nMKV.LAW\n>b\nMKV*LAW\n", ["MKVXLAW", "MKVXLAW"]),
        (">a\nMKV..LAW\n>b\nMSTNP\n", ["MKVXXLAW", "MSTNP"]),
        (">a\nMKV.LAW\n>b\nMKVELAW\n", ["MKVLAW", "MKVELAW"]),
        (">a\nMKV.L-AW\n", ["MKVLAW"]),
        (">a\nMKV.eLAW\n", ["MKVELAW"]),
        (">a\nMKV....LAW\n", ["MKVLAW"]),
    ],
)
def test_a_dot_is_a_stop_except_in_an_alignment(write_input, text, expected):
    assert [record[2] for record in read_fasta(write_input(text))] == expected


def test_colons_separate_chains(write_input):
    assert read_fasta(write_input(">dimer of two\nMKVLAW:\nMSTNPK\n>single\nMKVLAY:\n")) == [
        ("dimer_A", "of two", "MKVLAW"),
        ("dimer_B", "of two", "MSTNPK"),
        ("single", "", "MKVLAY"),
    ]


@pytest.mark.parametrize("description", ["test peptide", "TEST", "sequence:a:1:A:15:A::::", ""])
def test_a_pir_description_is_not_sequence(write_input, description):
    path = write_input(f">P1;a\n{description}\nMKVLAAGIVG\nLLHEW*\n")
    assert read_fasta(path) == [("P1;a", description, "MKVLAAGIVGLLHEW")]


def test_a_fasta_id_with_a_pir_prefix_keeps_its_first_line(write_input):
    assert read_fasta(write_input(">P1;size=3\nMKVLAAGIVG\nLLHEW*\n"))[0][2] == "MKVLAAGIVGLLHEW"


def test_header_bytes_that_are_not_utf8_are_escaped_and_reported(write_input, caplog):
    path = write_input(">a\nMKVLAW\n>é ß-lactamase\nMKVLAW\n>è\nMKVLAW\n".encode("latin-1"))
    assert [record[:2] for record in read_fasta(path)[1:]] == [
        (r"\xe9", r"\xdf-lactamase"),
        (r"\xe8", ""),
    ]
    (message,) = caplog.messages
    assert "record 2: the header is not UTF-8" in message


@pytest.mark.parametrize("block_characters", [1, 2, 3, 7, 50])
def test_records_do_not_depend_on_the_block_size(write_input, monkeypatch, block_characters):
    monkeypatch.setattr(fasta, "BLOCK_CHARACTERS", block_characters)
    assert read_fasta(write_input(CLEAN_FASTA.replace(">b", "#>c\nMKVLAW\n  >b"))) == RECORDS


def test_chunk_boundaries_and_keys_match_released_databases(tmp_path):
    path = write_random_fasta(tmp_path / "in.fa", 30)
    path.write_text(f">short\nMK\n>long\n{'W' * 100_001}\n{path.read_text()}")
    digests = [
        input_chunk.digest[:8]
        for input_chunk in ChunkReader(RecordReader(path), RecordDeduplicator(), 800)
    ]
    assert digests == ["0610307b", "6c70130c", "30c9464c"]


@pytest.mark.parametrize(
    ("prefix", "reason"), [(">x\n", "over 100,000 residues"), (">x ", "header too long")]
)
def test_an_oversized_line_is_not_held_in_memory(write_input, monkeypatch, prefix, reason):
    monkeypatch.setattr(fasta, "BLOCK_CHARACTERS", 10_000)
    monkeypatch.setattr(fasta, "MAX_ENTRY_CHARACTERS", 200_000)
    monkeypatch.setattr(fasta_records, "MAX_ENTRY_CHARACTERS", 200_000)
    path = write_input(prefix + "W" * 20_000_000 + "\n" + CLEAN_FASTA)
    tracemalloc.start()
    records = [record for batch in RecordReader(path).read_batches() for record in batch]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [record.skip_reason for record in records] == [reason, None, None]
    assert peak_bytes < 5_000_000


def test_a_signal_while_standard_input_waits_gives_one_line():
    # The reader thread of every command, without the seconds that importing torch takes.
    script = (
        "from dctgpu.cli import main; from dctgpu.execution.chunk_reader import read_records\n"
        "main.app = lambda **_: read_records('-'); main.run()"
    )
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        read_end, write_end = os.pipe()
        command = [sys.executable, "-c", script]
        process = subprocess.Popen(command, cwd=ROOT, stdin=read_end, stderr=subprocess.PIPE)
        os.close(read_end)
        with open(write_end, "wb", buffering=0) as pipe:
            pipe.write(b">a\nMKVLAW\n" * 20_000)  # exceeds the pipe buffer, so it awaits the reader
            process.send_signal(signal_number)
            message = process.communicate(timeout=60)[1].decode()
        assert process.returncode == 1
        assert message.startswith("dctgpu: stopped")
        assert message.count("\n") == 1


def test_a_structure_in_a_pipe_is_named_as_such():
    with pytest.raises(InputError, match="a structure, which cannot be read from a pipe"):
        next(fasta.parse_fasta(io.StringIO("MODEL        1\nATOM      1  N   MET A   1\n"), "-"))
