import numpy as np
import pytest

import dctgpu
from dctgpu.core.alignments import Alignments
from dctgpu.formats.alignments import format_alignments
from dctgpu.training.tables import read_pair_tables


def read_aligned_positions(path, lengths):
    _, alignments = read_pair_tables({str(path): path}, list(lengths), list(lengths.values()))
    return [alignment.positions.tolist() for alignment in alignments]


@pytest.mark.parametrize("operations", ["ID", "DI"])
def test_lengths_decide_the_cigar_convention_of_a_table(tmp_path, operations):
    text = "id1 id2 cigar\na b 1M1I1M1D1M\na c 1M2I1M\n"
    (tmp_path / "pairs").write_text(text.translate(str.maketrans("ID", operations)))
    assert read_aligned_positions(tmp_path / "pairs", {"a": 4, "b": 4, "c": 2}) == [
        [[0, 2, 3], [0, 1, 3]],
        [[0, 3], [0, 1]],
    ]


def test_a_cigar_that_fits_both_conventions_needs_a_consistent_table(tmp_path):
    lengths = {"a": 4, "b": 4, "c": 2}
    text = "id1 id2 cigar\na b 1M1D1M1I1M\n"
    (tmp_path / "pairs").write_text(text)
    assert read_aligned_positions(tmp_path / "pairs", lengths) == [[[0, 2, 3], [0, 1, 3]]]
    (tmp_path / "pairs").write_text(text + "a c 1M2I1M\na c 1M2D1M\n")
    with pytest.raises(dctgpu.InputError, match="line 2: the cigar fits both"):
        read_aligned_positions(tmp_path / "pairs", lengths)


@pytest.mark.parametrize("target_positions", [[1, 2, 5, 6], [1, 2, 3, 4], [0, 1, 7, 8]])
def test_the_output_of_align_is_read_back(tmp_path, target_positions):
    positions = np.array([[2, 5, 6, 7], target_positions])
    alignments = Alignments(np.array([0, 4]), *positions, np.ones(4, np.float32), np.ones(1))
    table = format_alignments(alignments, ["MKVLAAGIVG"], ["MSTNPKPQR"])
    table = table.add_column(0, "query", [["-a"]]).add_column(1, "target", [["b"]])
    dctgpu.save([table], tmp_path / "out.tsv")
    assert read_aligned_positions(tmp_path / "out.tsv", {"-a": 10, "b": 9}) == [positions.tolist()]
