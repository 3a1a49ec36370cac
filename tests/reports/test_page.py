"""The report in a browser."""

import pyarrow as pa
import pytest

import dctgpu
from tests.helpers.browser import BROWSER_PATH, load_report, open_page
from tests.helpers.support import CPU

pytestmark = pytest.mark.skipif(BROWSER_PATH is None, reason="Chromium is not installed")

ITEM_ROWS = "#results > .table > .scroller > table > tbody > .item"
MARKUP = "</script><img src=x onerror=alert(1)><!-- ${style} &amp; \u2028 é"


def create_row(query, query_domain, label, evalue=None, **fields):
    return {
        "query": query,
        "query_domain": query_domain,
        "query_description": None,
        "label": label,
        "label_name": None,
        "target": evalue and "reference",
        "evalue": evalue,
        "query_aln": None,
        "target_aln": None,
        **fields,
    }


ANNOTATIONS = [
    create_row(
        "p10", "1-5,106-110", "c.2.1", 1e-30, query_aln="MK-VLAGHIWY", target_aln="--AVIAG-IW-"
    ),
    create_row("p10", "6-105", "c.2.10", 1e-3, label_name="Nested barrel"),
    create_row("p10", "111-200", "disordered"),
    create_row("p9", "1-50", "c.2.1", 1e-8, query_description="Kinase"),
    create_row("p1", "1-80", "unannotated"),
]


@pytest.fixture(scope="module")
def page():
    with open_page() as page:
        yield page


@pytest.fixture
def show_report(page, tmp_path):
    """Loads the report of some rows. A script error, a policy violation or a request fails."""
    path = tmp_path / "report.html"
    errors = []
    urls = set()
    listeners = {
        "console": lambda message: errors.append(message.text),
        "pageerror": lambda error: errors.append(error),
        "request": lambda request: urls.add(request.url),
    }

    def show(rows):
        rows = pa.Table.from_pylist(rows) if isinstance(rows, list) else rows
        dctgpu.save(rows, tmp_path / "rows.parquet", html=path)
        load_report(page, path)

    for event, listener in listeners.items():
        page.on(event, listener)
    yield show
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert errors == []
    assert urls == {path.as_uri()}


def list_first_cells(page):
    return page.locator(f"{ITEM_ROWS} .toggle .line:first-child").all_text_contents()


def click_element(page, selector):
    """Unlike `page.click`, this does not wait for animation frames, which take most of the time."""
    page.locator(selector).first.dispatch_event("click")


def test_the_summary_and_the_diagram_describe_the_rows(page, show_report):
    show_report(ANNOTATIONS)
    assert page.locator(".tile .value").all_text_contents() == ["3", "2", "3", "48.5%", "27.3%"]
    regions = page.locator(f"{ITEM_ROWS}:first-child .region").evaluate_all(
        "regions => regions.map(r => [r.textContent, r.style.left, r.style.width, r.classList[1]])"
    )
    assert regions == [
        ["c.2.1", "0%", "2.5%", "colored"],
        ["", "52.5%", "2.5%", "colored"],
        ["Nested barrel", "2.5%", "50%", "colored"],
        ["", "55%", "45%", "disordered"],
    ]


def test_columns_sort_in_both_directions_with_missing_values_last(page, show_report):
    show_report(ANNOTATIONS)
    for expected in (["p1", "p9", "p10"], ["p10", "p9", "p1"]):
        click_element(page, "th button:text-is('Protein')")
        assert list_first_cells(page) == expected
    click_element(page, "#views :text('Domains')")
    for expected in (["1.0e-30", "1.0e-8", "1.0e-3"], ["1.0e-3", "1.0e-8", "1.0e-30"]):
        click_element(page, "th button:text-is('E-value')")
        assert page.locator(f"{ITEM_ROWS} > .number").all_text_contents() == [*expected, "", ""]


def test_filters_combine(page, show_report):
    show_report(ANNOTATIONS)
    for text, evalue, expected in [
        ("KINASE c.2", "", ["p9"]),
        ("barrel", "", ["p10"]),
        ("barrel", "1e-5", []),
        ("", "0,001", ["p10", "p9"]),
        ("", "1e", ["p10", "p9", "p1"]),
    ]:
        page.fill("#text-filter", text)
        page.fill("#evalue-filter", evalue)
        assert list_first_cells(page) == expected
    click_element(page, "#views :text('Domains')")
    click_element(page, "button.bar-row")  # c.2.1, which must not select c.2.10
    assert list_first_cells(page) == ["p10", "p9"]


def test_a_clicked_domain_shows_its_alignment_in_protein_numbering(page, show_report):
    show_report(ANNOTATIONS)
    page.click(f"{ITEM_ROWS} .region")
    page.wait_for_selector(".block")
    assert page.locator(".block > div").all_text_contents() == [
        "query       3 VLAGHIW 109",
        "              |+|| ||",
        "target      2 VIAG-IW 7",
    ]


def test_the_keyboard_reaches_rows_alignments_and_later_pages(page, show_report):
    rows = [
        create_row(
            f"p{index}", "1-3", "a", 1e-9, query_aln="MKV", target_aln=f"M{'KR'[index > 1024]}V"
        )
        for index in range(1100)
    ]
    show_report(rows)
    page.focus(".pager :text('Last')")
    for key in ["Enter", "ArrowDown", "ArrowDown", "ArrowUp", "Space"]:
        page.keyboard.press(key)
    assert page.locator(".status").last.text_content() == "1,051\u20131,100 of 1,100 proteins"
    assert page.text_content(f"{ITEM_ROWS} [aria-expanded=true]") == "p1051"
    assert page.text_content(".block .target") == "target      1 MRV 3"
    page.keyboard.type("/p77")
    assert len(list_first_cells(page)) == 11


def test_markup_in_a_users_text_stays_text(page, show_report):
    fields = dict.fromkeys(["query_description", "label_name", "target"], MARKUP)
    show_report([create_row(MARKUP, "1-9", MARKUP, 1e-9, **fields)])
    assert list_first_cells(page) == [MARKUP]
    assert page.text_content(".row-details dd") == f"{MARKUP} {MARKUP}"
    assert page.text_content(".region") == MARKUP
    assert page.locator("img").count() == 0


def test_a_structures_own_numbering_fills_its_diagram(page, show_report):
    show_report([{"id": "a", "length": 100, "domains": "-9-40A;41-90", "disordered": ""}])
    lefts = page.locator(".item .region").evaluate_all("regions => regions.map(r => r.style.left)")
    assert lefts == ["0%", "50%"]


@pytest.mark.parametrize("rank", ["structure", "dct"])
def test_a_search_lists_its_queries_and_their_hits(page, show_report, query_db, example_db, rank):
    job = dctgpu.stream_search(query_db, example_db, k=2, rank=rank, runtime=CPU)
    show_report(job)
    hits = pa.concat_tables(job).to_pylist()
    assert page.title() == "Homology search of query.dctdb"
    click_element(page, ".toggle")
    targets = page.locator(".details .item > td:nth-child(2) > :first-child").all_text_contents()
    assert targets == [hit["target"] for hit in hits if hit["query"] == hits[0]["query"]]
    click_element(page, ".details .toggle")
    words = page.text_content(".alignment > *").split()
    if rank == "dct":
        assert words[-2:] == ["no", "alignment."]
    else:
        assert words[:2] == ["query", str(hits[0]["query_start"])]
        assert words[-1] == str(hits[0]["target_end"])


def test_a_result_without_rows_has_a_page(page, show_report):
    show_report(pa.Table.from_pylist(ANNOTATIONS).slice(0, 0))
    assert page.text_content(".pager .status") == "0 proteins"
