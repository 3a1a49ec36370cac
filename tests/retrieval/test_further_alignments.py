from unittest.mock import patch

import numpy as np
import pytest

from dctgpu.retrieval.further_alignments import iterate_disjoint_alignments
from dctgpu.retrieval.sequence_pairs import SequencePairs
from tests.helpers.sequence_pairs import create_sequence_pairs
from tests.helpers.support import PROTEINS
from tests.helpers.synthetic import create_random_sequences

UNIT = PROTEINS["KAD_TREPA"][30:70]


def list_spans(pairs, role):
    """Return the pair index, the first residue and the last residue of each alignment."""
    return sorted(
        (index, summary[f"{role}_start"], summary[f"{role}_end"])
        for found in iterate_disjoint_alignments(pairs, role)
        for index, summary in zip(found.pair_index, found.summaries, strict=True)
    )


@pytest.mark.parametrize("role", ["query", "target"])
def test_each_copy_is_aligned_whole_wherever_the_windows_end(role):
    linkers = create_random_sequences(np.random.default_rng(0).integers(1, 200, 30))
    sequence = "".join(linker + UNIT for linker in linkers)
    pairs = [(PROTEINS["HBB_LITCT"], UNIT), (sequence, UNIT), (UNIT, UNIT)]
    if role == "target":
        pairs = [pair[::-1] for pair in pairs]
    last_residues = np.cumsum([len(linker + UNIT) for linker in linkers])
    expected = [(1, last - len(UNIT) + 1, last) for last in last_residues]
    assert list_spans(create_sequence_pairs(*pairs), role) == [*expected, (2, 1, len(UNIT))]


def test_the_work_is_linear_in_the_number_of_identical_copies():
    copy_count = 500
    pairs = create_sequence_pairs((UNIT * copy_count, UNIT))
    compute_scores = SequencePairs.compute_scores
    with patch.object(
        SequencePairs, "compute_scores", autospec=True, side_effect=compute_scores
    ) as spy:
        spans = list_spans(pairs, "query")
    assert [first for _, first, _ in spans] == list(range(1, len(UNIT) * copy_count, len(UNIT)))
    scored_residue_count = sum(call.args[0].query.lengths.sum() for call in spy.call_args_list)
    assert scored_residue_count < 10 * copy_count * len(UNIT)
    assert spy.call_count < 10
