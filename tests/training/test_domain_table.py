import pytest

import dctgpu
from dctgpu.training.domain_table import read_domain_table


@pytest.mark.parametrize(
    "text",
    [
        "p\t1-2,6-7;3-4",
        "p 2 1-2,6-7;3-4;",
        "p\t1-2, 6-7; 3-4",
        "p 1 - 2, 6\u20137 ; 3-4 a note on 5-6",
        '"p"\t"1-2,6-7;3-4"',
        'p,"1-2,6-7;3-4",7',
        "p,1-2,6-7;3-4",
        "id\tlength\tn_domains\tdomains\tboundaries\np\t7\t2\t1-2,6-7;3-4\t2;4",
        "id\tlength\tn_domains\tchopping\np\t7\t2\t1-2_6-7,3-4",
    ],
)
def test_domain_tables_are_read_in_common_dialects(tmp_path, text):
    (tmp_path / "domains").write_text(text)
    references = read_domain_table(tmp_path / "domains", {"p": "MKVLAWY"})
    assert references["p"].tolist() == [0, 0, 1, 1, -1, 0, 0]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("p 1-3;4-9", "line 1: 4-9 is not a range within 1-7"),
        ("p 0-3;4-7", "0-3 is not a range"),
        ("p 1-3;7-4", "7-4 is not a range"),
        ("p 1-4;4-7", "4-7 overlaps"),
        ("p\t1-3\t4-7", "in one field"),
        ("p 1-3;4-5;6-7A", "in one field"),
        ("p -2-3;4-5;6-7", "in one field"),
        ("p 1-3\np 4-7", "line 2: p is listed again"),
    ],
)
def test_a_bad_domain_table_is_rejected(tmp_path, text, expected_message):
    (tmp_path / "domains").write_text(text)
    with pytest.raises(dctgpu.InputError, match=expected_message):
        read_domain_table(tmp_path / "domains", {"p": "MKVLAWY"})


def test_the_disordered_column_of_a_domains_table_is_read(tmp_path):
    rows = [
        "id\tlength\tn_domains\tdomains\tboundaries\tboundary_confidence\tdisordered",
        "two\t7\t2\t1-2;5-7\t2\t0.9\t3-4",
        "one\t7\t1\t3-5\t\t\t1-2;6-7",
        "none\t7\t0\t\t\t\t1-7",
        "old\t7\t1\t1-6\t\t\tNA",
    ]
    (tmp_path / "domains").write_text("\n".join(rows))
    sequences = dict.fromkeys(["two", "one", "none", "old"], "MKVLAWY")
    references = read_domain_table(tmp_path / "domains", sequences)
    assert [labels.tolist() for labels in references.values()] == [
        [0, 0, -2, -2, 1, 1, 1],
        [-2, -2, 0, 0, 0, -2, -2],
        [-2] * 7,
        [0] * 6 + [-1],
    ]
