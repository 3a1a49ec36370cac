import torch
from hypothesis import given
from hypothesis import strategies as st

from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.selection import select_best_hits

SEGMENT_COUNTS = torch.tensor([3, 1, 4])


def create_hits(query, query_segment, score, evalue):
    return Hits(
        query=torch.tensor(query, dtype=torch.int64),
        target=torch.arange(len(query)),
        query_segment=torch.tensor(query_segment, dtype=torch.int64),
        score=torch.tensor(score, dtype=torch.float64),
        evalue=torch.tensor(evalue, dtype=torch.float64),
    )


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.integers(0, 5))), st.integers(1, 9)
)
def test_insignificant_hits_are_selected_by_score_and_then_by_target(rows, k):
    queries = [row[0] for row in rows]
    segments = [segment % int(SEGMENT_COUNTS[query]) for query, segment, _ in rows]
    scores = [row[2] for row in rows]
    hits = select_best_hits(
        create_hits(queries, segments, scores, [1] * len(rows)), SEGMENT_COUNTS, k
    )
    ranked = sorted(range(len(rows)), key=lambda target: -scores[target])
    expected = [[target for target in ranked if queries[target] == query][:k] for query in range(3)]
    assert hits.target.tolist() == [target for targets in expected for target in targets]


def test_a_domain_with_many_hits_does_not_displace_the_significant_hits_of_another():
    segments = [0] * 20 + [1] * 5
    evalues = [1e-30] * 20 + [1e-5, 1e-4, 1e-3, 1, 2]
    hits = create_hits([0] * 25, segments, list(range(25, 0, -1)), evalues)
    assert select_best_hits(hits, SEGMENT_COUNTS, 6).target.tolist() == [0, 1, 2, 3, 20, 21]
    assert select_best_hits(hits, SEGMENT_COUNTS, 15).target.tolist() == [*range(12), 20, 21, 22]
    assert select_best_hits(hits, SEGMENT_COUNTS, 2).target.tolist() == [0, 1]
