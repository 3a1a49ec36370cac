"""The arguments of `save`."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dctgpu


@pytest.mark.parametrize("rows", [None, 3, "rows.tsv", {"id": ["a"]}, [1, 2]])
def test_rows_that_are_not_tables_are_rejected(rows, tmp_path):
    with pytest.raises(dctgpu.UsageError, match="rows must be"):
        dctgpu.save(rows, tmp_path / "a.tsv")
    assert list(tmp_path.iterdir()) == []


def test_list_columns_fit_only_parquet(query_db, tmp_path):
    job = dctgpu.stream_domains(query_db, lists=True)
    for rows in (job, pa.concat_tables(job)):
        for name, html in [("a.tsv", None), ("a.parquet", tmp_path / "a.html")]:
            with pytest.raises(dctgpu.UsageError, match="only Parquet"):
                dctgpu.save(rows, tmp_path / name, html=html)
    dctgpu.save(job, tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == pa.concat_tables(job).to_pylist()
