import pytest

from dctgpu.training.tables import read_pair_tables


@pytest.mark.parametrize(
    "text",
    [
        "id1\tid2\tnote\ttm\na\tb\t\t0.75\n",
        "id1\tid2\tnote\ttm\na\tb\ttwo words\t0.75\n",
        "Scores of May\n\nid1;id2;TM1;TM2\na;b;0,5;1\n",
        '"","id1","id2","tm"\n"1","a","b",0.75\n',
        '"id1" "id2" "tm"\n"1" "a" "b" 0.75\n',
    ],
)
def test_score_tables_are_read_in_common_dialects(tmp_path, text):
    (tmp_path / "pairs").write_text(text)
    pairs, _ = read_pair_tables({"pairs": tmp_path / "pairs"}, ["a", "b"], [5, 5])
    assert pairs.tm_score.tolist() == [0.75]
