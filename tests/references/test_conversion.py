import gzip

import pytest

from dctgpu import InputError
from dctgpu.formats.record_reader import RecordReader
from dctgpu.references.catalog import REFERENCES, find_reference
from dctgpu.references.conversion import convert_files
from dctgpu.references.files import locate_files, verify_copies
from tests.helpers.references import SEQUENCES, write_reference_files


def convert(name, directory):
    reference = find_reference(name)
    files = verify_copies(reference, locate_files(reference, directory))
    return convert_files(reference, files, directory / "converted.fa")


def read_records(build_input):
    return [record[:3] for record in RecordReader(build_input.fasta)]


def test_cath_has_domain_ids_and_a_name_at_every_level(tmp_path):
    cath = convert("cath", write_reference_files("cath", tmp_path))
    name = '"UBA": ubiquitin-associated'
    assert read_records(cath)[:2] == [
        ("1oaiA00", f"1.10.8.10 (561-619) {name}", SEQUENCES[0]),
        ("3frhA01", f"1.10.8.10 (-1-20,31(A)-56) {name}", SEQUENCES[1]),
    ]
    assert cath.labels == {"1oaiA00": "1.10.8.10", "3frhA01": "1.10.8.10", "1pjrA02": "1.10.10.160"}
    assert [cath.names[label] for label in ("1", "1.10", "1.10.10.160")] == [
        "Mainly Alpha",
        "Orthogonal Bundle",
        "unnamed, in Arc Repressor Mutant, subunit A",
    ]


def test_scope_has_its_own_ids_upper_case_and_taxa(tmp_path):
    scope = convert("scope40", write_reference_files("scope40", tmp_path))
    ids, descriptions, sequences = zip(*read_records(scope), strict=True)
    assert ids == ("d1dlwa_", "d2gkma1", "d1avo.1")
    assert [text.rpartition("}")[2] for text in descriptions] == [" OX=5885", "", " OX=9606"]
    assert sequences == (SEQUENCES[0], SEQUENCES[1], f"{SEQUENCES[2][:60]}XBUL")
    assert [scope.names[scope.labels[domain_id]] for domain_id in ids] == [
        "Truncated hemoglobin",
        "Globins, automated matches",
        "Proteasome activator",
    ]
    assert [scope.names["a"], scope.names["a.1"]] == ["All alpha proteins", "Globin-like"]


def test_pdb_has_each_protein_sequence_once_for_each_taxon(tmp_path):
    assert read_records(convert("pdb", write_reference_files("pdb", tmp_path))) == [
        ("101m_A", "MYOGLOBIN OX=9755 identical=102m_A,102m_NA", SEQUENCES[0]),
        ("101m_a", "HEME PARTNER", SEQUENCES[1]),
        ("103m_A", "PIG MYOGLOBIN OX=9823", SEQUENCES[0]),
    ]


@pytest.mark.parametrize("reference", REFERENCES, ids=lambda reference: reference.name)
def test_copies_with_windows_line_ends_give_the_same_input(reference, tmp_path):
    expected = convert(reference.name, write_reference_files(reference.name, tmp_path))
    expected_records = read_records(expected)
    for source in reference.files:
        path = tmp_path / source.name
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        path.unlink()
        plain_path = tmp_path / source.name.removesuffix(".gz")
        plain_path.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    actual = convert(reference.name, tmp_path)
    assert read_records(actual) == expected_records
    assert (actual.labels, actual.names) == (expected.labels, expected.names)


@pytest.mark.parametrize(
    ("name", "file_index", "line_count", "message"),
    [
        ("cath", 0, 4, "lacks 1 of the 2 superfamilies"),
        ("cath", 1, 5, "lacks 1 of the 3 domains .* such as 1pjrA02"),
        ("cath", 2, 5, "lacks 2 of the 2 superfamilies"),
        ("scope40", 0, 5, "lacks 1 of the 2 superfamilies"),
        ("scope40", 1, 9, "lacks 1 of the 3 families"),
    ],
)
def test_a_file_truncated_at_a_line_end_is_rejected(
    name, file_index, line_count, message, tmp_path
):
    path = write_reference_files(name, tmp_path) / find_reference(name).files[file_index].name
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:line_count]))
    with pytest.raises(InputError, match=f"^{path}: {message}"):
        convert(name, tmp_path)


@pytest.mark.parametrize(
    ("name", "file_index", "location"),
    [
        ("cath", 0, "record 4"),
        ("cath", 1, "line 8"),
        ("cath", 2, "line 8"),
        ("scope40", 0, "record 4"),
        ("scope40", 1, "line 14"),
    ],
)
def test_a_malformed_line_is_located(name, file_index, location, tmp_path):
    path = write_reference_files(name, tmp_path) / find_reference(name).files[file_index].name
    path.write_text(f"{path.read_text()}>other text\n")
    with pytest.raises(InputError, match=f"^{path}, {location}: expected .*other text"):
        convert(name, tmp_path)


def test_an_unchanged_fasta_keeps_its_modification_time(tmp_path):
    path = convert("cath", write_reference_files("cath", tmp_path)).fasta
    modification_time = path.stat().st_mtime_ns
    convert("cath", tmp_path)
    assert path.stat().st_mtime_ns == modification_time
