import pytest

from dctgpu import Database, InputError
from dctgpu.database.id_lookup import find_proteins, find_rows
from dctgpu.formats.m8 import extract_accessions


@pytest.mark.parametrize(
    ("stored_id", "accession"),
    [
        ("sp|P0A7B8|HSLV_ECOLI", "P0A7B8"),
        ("tr|A0A023GPI8|A0A023GPI8_CANBL", "A0A023GPI8"),
        ("sp|P04637-2|P53_HUMAN", "P04637-2"),
        ("UniRef50_P0A7B8", "P0A7B8"),
        ("UniRef100_UPI0001", "UPI0001"),
        ("AF-P0A7B8-F1-model_v4_A", "P0A7B8"),
        ("AFDB:AF-P0A7B8-F1", "P0A7B8"),
        ("ref|NP_418367.1|", "NP_418367.1"),
        ("ref|NP_418367.1|", "NP_418367"),
        ("NP_418367.1", "NP_418367"),
    ],
)
def test_an_accession_finds_its_id(stored_id, accession):
    requested = [accession, stored_id, accession[:-1], "", "d1apy"]
    assert find_rows(["d1apy.1", stored_id], requested, "db").tolist() == [1, 1, -1, -1, -1]


def test_an_exact_id_wins_and_an_ambiguous_accession_names_the_candidates():
    ids = ["sp|P1|A_ECOLI", "UniRef50_P1"]
    assert find_rows([*ids, "P1"], ["P1"], "db").tolist() == [2]
    with pytest.raises(InputError, match=r"db: .* P1 matches 2 .*sp\|P1\|A_ECOLI, UniRef50_P1"):
        find_rows(ids, ["P1"], "db")


@pytest.mark.parametrize("count", [0, 1, 25])
def test_accessions_are_found_in_every_block(example_db, monkeypatch, count):
    monkeypatch.setattr("dctgpu.database.reader.BLOCK_CHUNKS", 1)
    database = Database(example_db)
    assert len(database.blocks) > 2
    accessions = extract_accessions(database.read(["id"], ()).table["id"]).to_pylist()
    indices = list(range(len(database)))[::-1][:count]
    assert find_proteins(database, [accessions[index] for index in indices]).tolist() == indices
