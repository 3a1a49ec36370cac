import pyarrow as pa
import pytest

from dctgpu import InputError
from dctgpu.formats.domain_lists import parse_domain_columns


def create_intervals(*ends):
    return [{"start": start, "end": end} for start, end in ends]


def test_text_becomes_lists():
    columns = {
        "id": ["1-5", "b", "c"],
        "domains": ["-2-52A,178-350;57-177", "", None],
        "boundaries": ["52A;177", "", None],
        "boundary_confidence": ["0.5;1", "", None],
        "disordered": ["", "1-9;20-30", None],
        "target_domain": ["178-350,1-56", None, "1-5"],
    }
    table = parse_domain_columns(pa.concat_tables([pa.table(columns)] * 2).slice(3))
    assert table.to_pydict() == {
        "id": columns["id"],
        "domains": [
            [create_intervals((-2, 52), (178, 350)), create_intervals((57, 177))],
            [],
            None,
        ],
        "boundaries": [[52, 177], [], None],
        "boundary_confidence": [[0.5, 1], [], None],
        "disordered": [[], create_intervals((1, 9), (20, 30)), None],
        "target_domain": [create_intervals((178, 350), (1, 56)), None, create_intervals((1, 5))],
    }
    assert parse_domain_columns(table) == table
    assert parse_domain_columns(pa.table(columns).slice(0, 0)).schema == table.schema


def test_other_text_is_an_error():
    with pytest.raises(InputError, match="column domains: unexpected text 'kinase'"):
        parse_domain_columns(pa.table({"domains": ["1-5;kinase"]}))
