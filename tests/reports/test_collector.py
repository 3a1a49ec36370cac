"""What a report holds of plain tables."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dctgpu
from dctgpu.reports import limits
from tests.helpers.reports import read_report


@pytest.fixture
def save_report(tmp_path):
    def save(*tables):
        dctgpu.save(iter(tables), tmp_path / "rows.parquet", html=tmp_path / "report.html")
        return read_report(tmp_path / "report.html")

    return save


def create_hits(queries):
    return pa.table({"query": list(queries), "target": [str(n) for n in range(len(queries))]})


def test_the_hits_of_a_query_are_grouped_limited_and_counted(save_report, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SEARCH_HITS", 6)
    monkeypatch.setattr(limits, "MAX_PROTEINS", 3)  # so the limits apply after each table too
    report = save_report(create_hits("abababaa"), create_hits("acaa"))
    assert report["proteins"] == [
        {"id": "a", "omitted_count": 6},
        {"id": "b", "omitted_count": 1},
        {"id": "c", "omitted_count": 0},
    ]
    rows = [(row["protein"], row["target"]) for row in report["rows"]]
    assert rows == [(0, "0"), (0, "2"), (1, "1"), (1, "3"), (2, "1")]
    assert not report["isTruncated"]


def test_proteins_past_the_limit_are_only_in_the_main_output(
    save_report, monkeypatch, caplog, tmp_path
):
    monkeypatch.setattr(limits, "MAX_PROTEINS", 2)
    report = save_report(create_hits("aabc"), create_hits("de"))
    assert [protein["id"] for protein in report["proteins"]] == ["a", "b"]
    assert report["isTruncated"]
    assert "only the first 2 proteins" in caplog.text
    assert len(pq.read_table(tmp_path / "rows.parquet")) == 6


def test_numbers_that_json_lacks_become_missing(save_report):
    evalues = pa.array([1e-200, float("inf"), float("nan"), None])
    report = save_report(create_hits("aaaa").append_column("evalue", evalues))
    assert [row["evalue"] for row in report["rows"]] == [1e-200, None, None, None]


def test_a_table_of_another_command_is_rejected_and_nothing_is_written(save_report, tmp_path):
    with pytest.raises(dctgpu.UsageError, match="needs one of these sets of columns"):
        save_report(pa.table({"representative": ["a"], "member": ["b"]}))
    assert list(tmp_path.iterdir()) == []
