import pyarrow as pa
import pytest

from dctgpu.annotation.reference_labels import CATH, SCOP, detect_hierarchy
from tests.helpers.datasets import DATA
from tests.helpers.support import needs_data


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["c.37.1.8", "a.1.1"], SCOP),
        (["3.40.50.300", "1.10.10.41", "2.160.20.10"], CATH),
        (["1.14.13.40", "2.7.1.1", "3.4.21.4"], None),  # EC numbers
        (["2004.1.1.10", "1.1.1.10"], None),  # ECOD
        (["PF00001"], None),
        ([], None),
    ],
)
def test_only_scop_and_cath_labels_are_a_hierarchy(labels, expected):
    assert detect_hierarchy(labels) == expected


@pytest.mark.parametrize(
    ("hierarchy", "label", "superfamily", "fold"),
    [(SCOP, "c.37.1.8", "c.37.1", "c.37"), (CATH, "3.40.50.300", "3.40.50.300", "3.40.50")],
)
def test_other_labels_stay_whole(hierarchy, label, superfamily, fold):
    labels = pa.array([label, "my.own.label", None])
    assert hierarchy.extract_superfamilies(labels).to_pylist() == [
        superfamily,
        "my.own.label",
        None,
    ]
    assert hierarchy.extract_folds(labels).to_pylist() == [fold, "my.own.label", None]


@needs_data
def test_every_published_label_has_a_fold():
    for hierarchy, path, depth in [(CATH, "cath44/names.tsv", 4), (SCOP, "scope208/names.tsv", 3)]:
        labels = [line.split()[0] for line in (DATA / path).read_text().splitlines()[1:]]
        labels = [label for label in labels if label.count(".") == 3]
        expected = [".".join(label.split(".")[: depth - 1]) for label in labels]
        assert len(labels) > 3000
        assert hierarchy.extract_folds(pa.array(labels)).to_pylist() == expected
