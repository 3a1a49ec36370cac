import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctgpu.annotation.domain_copies import DomainCopy
from dctgpu.annotation.refinement import RegionRefiner
from dctgpu.annotation.regions import Regions
from dctgpu.core.intervals import Intervals


def create_regions(texts):
    """`texts` maps the names of one protein's regions to their intervals."""
    return Regions(
        Intervals.from_text(pa.array(texts.values())),
        np.zeros(len(texts), np.int64),
        np.array([name.startswith("disordered") for name in texts]),
        pa.array(texts.keys()),
    )


def refine(texts, *copies):
    regions = RegionRefiner(create_regions(texts)).add_copies((0, copy) for copy in copies)
    return dict(
        zip(regions.names.to_pylist(), regions.intervals.to_text().to_pylist(), strict=True)
    )


def create_copy(*spans, bits=100, unaligned_count=0):
    return DomainCopy(spans, bits, unaligned_count)


TWO_DOMAINS = {"1": "1-100", "2": "101-200"}


@pytest.mark.parametrize(
    "copy",
    [create_copy((20, 80)), create_copy((0, 110)), create_copy((0, 45), unaligned_count=25)],
)
def test_a_small_disagreement_changes_nothing(copy):
    assert refine(TWO_DOMAINS, copy) == TWO_DOMAINS


def test_a_moved_boundary_keeps_the_ids():
    assert refine(TWO_DOMAINS, create_copy((0, 130))) == {"1": "1-130", "2": "131-200"}


def test_one_copy_merges_domains():
    assert refine(TWO_DOMAINS, create_copy((5, 190))) == {"1+2": "1-200"}


def test_copies_split_a_domain():
    copies = create_copy((0, 48)), create_copy((50, 98))
    assert refine(TWO_DOMAINS, *copies) == {"1.1": "1-50", "1.2": "51-100", "2": "101-200"}


def test_the_better_of_two_overlapping_copies_wins():
    copies = create_copy((0, 200), bits=50), create_copy((0, 100), bits=60)
    assert refine(TWO_DOMAINS, *copies) == TWO_DOMAINS


def test_a_rest_that_is_too_short_for_a_domain_joins_a_copy():
    copies = [create_copy((2, 40), (150, 250)), create_copy((40, 100))]
    assert (
        "1-40,151-250" in refine({"1": "1-100", "2": "101-150", "3": "151-250"}, *copies).values()
    )


def test_a_nested_domain_stays():
    texts = {"1": "1-50,151-200", "2": "51-150"}
    assert refine(texts, create_copy((0, 50), (150, 200))) == texts
    expected = {"1.1": "1-50,151-200", "1.2": "51-150"}
    assert refine({"1": "1-200"}, create_copy((0, 50), (150, 200))) == expected


def test_a_copy_in_a_disordered_region_is_a_new_domain():
    assert refine({"1": "1-100", "disordered_1": "101-300"}, create_copy((150, 200))) == {
        "1": "1-100",
        "disordered_1.1": "101-150",
        "2": "151-200",
        "disordered_1.2": "201-300",
    }
    assert refine({"disordered_1": "1-40"}, create_copy((0, 40))) == {"1": "1-40"}


@given(st.lists(st.tuples(st.integers(0, 270), st.integers(30, 200), st.integers(15, 18))))
def test_regions_partition_the_protein_under_distinct_ids_in_any_order_of_copies(values):
    texts = {"1": "1-60,181-240", "2": "61-160", "disordered_1": "161-180", "3": "241-300"}
    copies = [
        create_copy((start, min(start + length, 300)), bits=bits) for start, length, bits in values
    ]
    refined = refine(texts, *copies)  # a repeated id would lose a region
    intervals = Intervals.from_text(pa.array(refined.values()))
    assert intervals.count_residues().sum() == 300
    assert (intervals.label_residues(300) >= 0).all()
    assert refine(texts, *reversed(copies)) == refined


def test_positions_in_a_discontinuous_region_convert_to_the_protein():
    regions = create_regions({"1": "1-50,151-200", "2": "51-150"})
    positions = regions.convert_positions(np.array([0, 0, 0, 1]), np.array([50, 51, 100, 1]))
    assert positions.tolist() == [50, 151, 200, 51]
