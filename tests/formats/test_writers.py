"""Which rows `save` accepts for a format."""

import pyarrow as pa
import pytest

import dctgpu


def test_save_infers_the_format(query_db, tmp_path):
    dctgpu.save(dctgpu.stream_annotate(query_db, query_db), tmp_path / "a.gff")
    assert (tmp_path / "a.gff").read_text().startswith("##gff-version 3\n")
    for rows in (dctgpu.stream_search(query_db, query_db), dctgpu.stream_compare(query_db)):
        with pytest.raises(dctgpu.UsageError, match="needs columns"):
            dctgpu.save(rows, tmp_path / "a.m8")
    assert not (tmp_path / "a.m8").exists()


@pytest.mark.parametrize(
    "options", [{"shard": dctgpu.Shard(1, 2)}, {"slurm": dctgpu.Slurm(jobs=2)}]
)
def test_save_rejects_rows_that_it_cannot_split(query_db, tmp_path, options):
    for rows in (dctgpu.stream_compare(query_db), [pa.table({"id": ["a"]})]):
        with pytest.raises(dctgpu.UsageError, match="shard and slurm"):
            dctgpu.save(rows, tmp_path / "a.tsv", **options)
