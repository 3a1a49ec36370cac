import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctgpu.core.alignments import Alignments
from dctgpu.core.ragged import compute_offsets
from dctgpu.formats.alignments import format_alignments, write_blocks

# A path has a CIGAR operation for each column.
paths = st.text("MID", max_size=12).filter(lambda path: "M" in path)


def count_query_residues(path):
    return len(path) - path.count("D")


def count_target_residues(path):
    return len(path) - path.count("I")


def list_matches(path):
    """Return the query position and the target position of each match column."""
    prefixes = [path[:column] for column, operation in enumerate(path) if operation == "M"]
    return [(count_query_residues(prefix), count_target_residues(prefix)) for prefix in prefixes]


def infer_operation(query_character, target_character):
    if query_character == "-":
        return "D"
    return "I" if target_character == "-" else "M"


def assert_row_describes_path(row, path):
    columns = list(zip(row["query_aln"], row["target_aln"], strict=True))
    operations = "".join(infer_operation(*column) for column in columns)
    # Within a gap, the order of insertions and deletions is arbitrary.
    assert list(map(sorted, operations.split("M"))) == list(map(sorted, path.split("M")))
    assert row["column_confidence"] == re.sub("[ID]", "-", operations).replace("M", "7")

    trimmed = operations.strip("ID")
    runs = re.findall(r"(\d+)(\D)", row["cigar"])
    assert "".join(operation * int(count) for count, operation in runs) == trimmed
    assert row["alignment_length"] == len(trimmed)
    assert row["gap_openings"] == len(re.findall("I+|D+", trimmed))
    identical_count = len([column for column in columns if column[0] == column[1]])
    assert row["identity"] == identical_count / len(trimmed)
    assert row["mismatches"] == path.count("M") - identical_count
    matches = list_matches(path)
    assert (row["query_start"] - 1, row["target_start"] - 1) == matches[0]
    assert (row["query_end"] - 1, row["target_end"] - 1) == matches[-1]


@given(st.lists(paths, min_size=1, max_size=4))
def test_columns_describe_the_alignment(paths):
    matches = list(map(list_matches, paths))
    query_positions, target_positions = np.concatenate(matches).T
    alignments = Alignments(
        offsets=compute_offsets(list(map(len, matches))),
        query_positions=query_positions,
        target_positions=target_positions,
        confidence=np.full(len(query_positions), 0.75),
        bits=np.zeros(len(paths)),
    )
    queries = [("AC" * 9)[: count_query_residues(path)] for path in paths]
    targets = [("AC" * 9)[: count_target_residues(path)] for path in paths]
    rows = format_alignments(alignments, queries, targets).to_pylist()
    assert [row["query_aln"].replace("-", "") for row in rows] == queries
    assert [row["target_aln"].replace("-", "") for row in rows] == targets
    for row, path in zip(rows, paths, strict=True):
        assert_row_describes_path(row, path)


def format_example_blocks(confidence):
    """Return the lines of an alignment of 1 bit, with two matches around a deletion of 129."""
    alignments = Alignments(
        offsets=np.array([0, 2]),
        query_positions=np.array([2, 3]),
        target_positions=np.array([70, 200]),
        confidence=np.full(2, confidence),
        bits=np.ones(1),
    )
    table = format_alignments(alignments, ["KKWYK"], ["A" * 70 + "W" + "G" * 129 + "YAA"])
    file = io.BytesIO()
    write_blocks([table.append_column("query", [["q"]]).append_column("target", [["t"]])], file)
    return file.getvalue().decode().split("\n")


def test_blocks_show_the_aligned_span_and_number_the_lines_that_have_residues():
    title, *lines = format_example_blocks(confidence=1.0)
    assert title.startswith("q (3-4 of 5) and t (71-201 of 203): 1.0 bits")
    assert [line for line in lines if line.startswith("query")] == [
        "query       3 W" + "-" * 59 + " 3",
        "query         " + "-" * 60,
        "query       4 " + "-" * 10 + "Y 4",
    ]


@pytest.mark.parametrize(("confidence", "has_warning"), [(0.4, True), (0.6, False)])
def test_blocks_warn_of_low_bits_with_low_confidence(confidence, has_warning):
    assert ("no evidence" in format_example_blocks(confidence)[0]) == has_warning
