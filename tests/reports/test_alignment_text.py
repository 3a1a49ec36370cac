import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctgpu import UsageError
from dctgpu.reports.alignment_text import pack_alignments

COLUMNS = st.lists(st.sampled_from(["AC", "DD", "E-", "-F"]), max_size=8)


def pack_directly(columns):
    matches = [index for index, column in enumerate(columns) if "-" not in column]
    if not matches:
        return ""
    leading = columns[: matches[0]]
    span = columns[matches[0] : matches[-1] + 1]
    counts = [str(sum(column[role] != "-" for column in leading)) for role in (0, 1)]
    return " ".join([*counts, *(join_role(span, role) for role in (0, 1))])


def join_role(columns, role):
    return "".join(column[role] for column in columns)


@given(st.lists(COLUMNS, min_size=1, max_size=6))
def test_an_alignment_is_cut_to_its_first_and_last_match(alignments):
    gapped = {
        name: pa.array([join_role(columns, role) or None for columns in alignments], pa.string())
        for role, name in enumerate(["query_aln", "target_aln"])
    }
    packed = pack_alignments(pa.table(gapped))
    assert packed.to_pydict() == {"alignment": list(map(pack_directly, alignments))}


def test_gapped_strings_of_different_lengths_are_rejected():
    with pytest.raises(UsageError, match="same length"):
        pack_alignments(pa.table({"query_aln": ["AC"], "target_aln": ["A"]}))
