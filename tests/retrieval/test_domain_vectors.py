import numpy as np
import pyarrow as pa
import pytest

from dctgpu.core.config import VECTOR_NORM
from dctgpu.core.intervals import Intervals
from dctgpu.core.proteins import SCORE_BIAS_ARRAY, Proteins
from dctgpu.retrieval.domain_vectors import extract_regions

SEGMENTS = [["1-30"], ["1-100", "101-200", "201-300", "1-300"]]
VECTORS = np.kron(np.eye(5), np.full(64, VECTOR_NORM / 8)).astype(np.int8)  # orthogonal


@pytest.mark.parametrize(
    ("region", "expected_cosines"),
    [
        ("91-200", [0, 0, 1, 0, 0]),
        ("11-290", [0, 0, 0, 0, 1]),
        ("1-100,201-300", [0, 0.71, 0, 0.71, 0]),
        ("101-130", [0, 0, 0, 0, 0]),
    ],
)
def test_a_region_has_the_direction_of_the_segments_that_describe_it(region, expected_cosines):
    arrays = {
        "structure": VECTORS,
        "size": np.array([30, 100, 100, 100, 300], np.int32),
        SCORE_BIAS_ARRAY: np.zeros(5, np.int32),
    }
    table = pa.table({"id": ["a", "b"], "length": [30, 300], "segments": SEGMENTS})
    regions = Intervals.from_text(pa.array(["1-30", region]))
    extracted = extract_regions(Proteins(table, np.array([0, 1, 5]), arrays), regions, np.arange(2))
    cosines = extracted.arrays["structure"] @ VECTORS.T.astype(float) / VECTOR_NORM**2
    assert cosines.tolist() == [[1, 0, 0, 0, 0], pytest.approx(expected_cosines, abs=0.01)]
    assert extracted.arrays["size"].tolist() == regions.count_residues().tolist()
