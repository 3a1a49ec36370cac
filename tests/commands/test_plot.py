"""`plot contacts`, `plot hits` and `plot alignment`."""

import math
import shutil
from xml.etree import ElementTree

import pytest
from matplotlib.patches import Polygon

import dctgpu
from dctgpu.database.labels import store_labels
from dctgpu.formats.domain_text import parse_intervals
from tests.helpers.datasets import read_sequences
from tests.helpers.structures import TWO_GLOBULES, create_chain, format_pdb
from tests.helpers.support import CPU, EXAMPLES, PROTEINS

GLOBIN = PROTEINS["HBB_LITCT"]
FLAVODOXIN = PROTEINS["Q73RC7_TREDE"]


@pytest.fixture
def structure_path(tmp_path):
    """Its name, which becomes the title, is invalid as mathtext and as XML."""
    path = tmp_path / r"$\bad{<b>$.pdb"
    path.write_text(format_pdb({"A": create_chain(TWO_GLOBULES)}))
    return path


@pytest.mark.parametrize(
    ("suffix", "magic"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]
)
def test_a_figure_replaces_only_an_unmodified_figure(cli, structure_path, tmp_path, suffix, magic):
    path = tmp_path / f"a.{suffix}"
    for _ in range(2):
        assert cli("plot", "contacts", structure_path, "-o", path)[0] == 0
    assert path.read_bytes().startswith(magic)
    if suffix == "svg":
        ElementTree.parse(path)
    path.write_bytes(magic + b" of the user's")
    assert cli("plot", "contacts", structure_path, "-o", path)[0] == 2


def test_each_domain_is_a_box_on_the_contact_map(example_db):
    row = max(dctgpu.domains(example_db).to_pylist(), key=lambda row: row["n_domains"])
    accession = row["id"].split("|")[1]
    axes = dctgpu.plot_contacts(example_db, id=accession, runtime=CPU).axes[0]
    diagonal_boxes = [box for box in axes.patches if box.get_x() == box.get_y()]
    last_residues = sorted(int(box.get_x() + box.get_width()) for box in diagonal_boxes)
    assert last_residues == sorted(last for _, last in parse_intervals(row["domains"]))
    image = axes.images[0].get_array()
    assert (image == image.T).all()
    assert image.max() > 0.9


def test_the_ribbons_of_swapped_domains_cross(tmp_path):
    (tmp_path / "query.fa").write_text(f">query\n{GLOBIN}{FLAVODOXIN}\n")
    (tmp_path / "target.fa").write_text(f">target\n{FLAVODOXIN}{GLOBIN}\n")
    database = dctgpu.build_db(tmp_path / "target.fa", tmp_path / "db", runtime=CPU).path
    axes = dctgpu.plot_hits(tmp_path / "query.fa", database, runtime=CPU).axes[0]
    ribbons = [patch for patch in axes.patches if isinstance(patch, Polygon) and patch.get_fill()]
    # Corner 0 is the start in the query, and corner 3 that in the target.
    is_n_terminal = [(ribbon.get_xy()[[0, 3], 0] == 0).tolist() for ribbon in ribbons]
    assert sorted(is_n_terminal) == [[False, True], [True, False]]


def test_a_fragment_is_connected_to_its_position_in_its_protein(example_db, tmp_path):
    (tmp_path / "query.fa").write_text(f">query\n{PROTEINS['DNAK_RICTY'][400:430]}\n")
    axes = dctgpu.plot_hits(tmp_path / "query.fa", example_db, k=1, runtime=CPU).axes[0]
    ribbon, outline = [
        patch.get_xy()[:4, 0] for patch in axes.patches if isinstance(patch, Polygon)
    ]
    assert outline.tolist() == [0, 30, 430, 400]
    assert ribbon[3] < 415 < ribbon[2]


def list_captions(figure):
    return [text.get_text() for text in figure.axes[0].texts[::2]]


def test_each_domain_gets_a_hit_with_its_label(example_db, tmp_path):
    database = shutil.copytree(example_db, tmp_path / "db")
    cytochrome_id = "sp|P86324|CYC23_RHOCR"
    store_labels(database, {cytochrome_id: "a.3.1"}, {"a.3.1": "Cytochrome c"})
    sequences = read_sequences(EXAMPLES / "query.fa")
    query = {"query": sequences["sp|B4S8Z9|AROK_PROA2"] + sequences["sp|Q9TLW1|CYC6_CYACA"]}
    query_db = dctgpu.build_db(query, tmp_path / "query", runtime=CPU).path
    hits = dctgpu.search(query_db, database, runtime=CPU)
    assert cytochrome_id not in hits["target"].to_pylist()[:2]
    first, second = list_captions(dctgpu.plot_hits(query_db, database, k=2, runtime=CPU))
    assert first.startswith("sp|C4KHI3|KCY_SULIK  Cytidylate kinase")
    assert second == f"{cytochrome_id}  a.3.1  Cytochrome c"


def test_a_hit_at_exactly_the_evalue_limit_is_drawn(query_db, example_db):
    hits = dctgpu.search(query_db, example_db, runtime=CPU).to_pylist()
    hit = min(hits, key=lambda hit: abs(hit["evalue"] - 1))
    for evalue, expected in [(hit["evalue"], True), (math.nextafter(hit["evalue"], 0), False)]:
        options = {"id": hit["query"], "k": 50, "evalue": evalue, "runtime": CPU}
        captions = list_captions(dctgpu.plot_hits(query_db, example_db, **options))
        assert any(caption.startswith(hit["target"]) for caption in captions) == expected


def test_a_self_alignment_is_the_diagonal(tmp_path):
    (tmp_path / "a.fa").write_text(f">a\n{GLOBIN}\n>b\n{GLOBIN}\n")
    image = dctgpu.plot_alignment(tmp_path / "a.fa", runtime=CPU).axes[0].images[0].get_array()
    assert image.trace() > 0.9 * image.sum() > 0.7 * len(GLOBIN)


def test_the_map_of_a_fragment_shows_its_printed_alignment(tmp_path):
    (tmp_path / "a.fa").write_text(f">a\n{GLOBIN[60:80]}\n>b\n{GLOBIN[40:100]}\n")
    axes = dctgpu.plot_alignment(tmp_path / "a.fa", local=True, runtime=CPU).axes[0]
    image = axes.images[0].get_array()
    assert image.trace(offset=20) == pytest.approx(image.sum())
    assert image.sum() > 19


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((), "--id"),
        (("--id", "nothing"), "no protein"),
        (("--id", "sp|"), "several"),
        (("-o", "a.jpg"), ".png"),
    ],
)
def test_an_ambiguous_or_invalid_option_is_rejected(cli, example_db, tmp_path, options, expected):
    for source in (example_db, EXAMPLES / "query.fa"):
        code, _, message = cli("plot", "contacts", source, "-o", tmp_path / "a.png", *options)
        assert code == 2
        assert expected in message
