import numpy as np
import pyarrow as pa
import pytest

from dctgpu.core.config import VECTOR_NORM
from dctgpu.core.proteins import SCORE_BIAS_ARRAY, Proteins
from dctgpu.retrieval.domain_matches import match_domains
from dctgpu.retrieval.vector_space import STRUCTURE


def create_protein(domains):
    """Its two RecCut domains and its whole chain have orthogonal vectors."""
    table = pa.table(
        {
            "length": [200],
            "segments": [["1-100", "101-200", "1-200"]],
            "domains": pa.array([domains], pa.list_(pa.string())),
        }
    )
    arrays = {
        "structure": np.eye(3, 8, dtype=np.int8).repeat(64, 1) * (VECTOR_NORM // 8),
        "size": np.array([100, 100, 200], np.int32),
        SCORE_BIAS_ARRAY: np.zeros(3, np.int32),
    }
    return Proteins(table, np.array([0, 3]), arrays)


@pytest.mark.parametrize(
    ("query_domains", "expected"),
    [
        ([], []),
        (["130-170"], [(0, 1)]),
        (["20-110", "111-190"], [(0, 0), (1, 1)]),
        (["1-50", "51-100"], [(0, 0), (1, 0)]),
        (["10-190"], [(0, 0), (0, 1)]),
    ],
)
def test_domains_match_through_the_reccut_domains_that_they_overlap(query_domains, expected):
    query = create_protein(query_domains)
    target = create_protein(["1-100", "101-200"])
    assert sorted(match_domains(query, target, STRUCTURE)) == expected
    assert sorted(pair[::-1] for pair in match_domains(target, query, STRUCTURE)) == expected
