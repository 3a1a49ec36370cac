"""The output format that a file name implies."""

import gzip

import pytest

from dctgpu.formats.suffixes import resolve_format


@pytest.mark.parametrize(
    ("output", "requested", "expected"),
    [
        (None, None, "tsv"),
        ("a.txt", None, "tsv"),
        ("a.gz", None, "tsv"),
        ("a.gff", None, "gff3"),
        ("a.GFF3.GZ", None, "gff3"),
        ("a.gff", "tsv", "tsv"),
        ("a.fa", "gff3", "gff3"),
        ("a.Parquet", "tsv", "parquet"),
    ],
)
def test_the_format_follows_from_the_option_or_the_suffix(output, requested, expected):
    assert resolve_format(output, requested, ("tsv", "parquet", "gff3")) == expected


@pytest.mark.parametrize(
    ("arguments", "name", "output_format"),
    [
        ("annotate DB DB", "a.gff", "gff3"),
        ("annotate DB DB", "a.gff3.gz", "gff3"),
        ("domains DB", "a.faa.GZ", "fasta"),
        ("export DB", "a.dom.gz", "dom"),
    ],
)
def test_commands_infer_the_format(cli, query_db, tmp_path, arguments, name, output_format):
    command = [query_db if word == "DB" else word for word in arguments.split()]
    assert cli(*command, "-o", tmp_path / name)[0] == 0
    content = (tmp_path / name).read_bytes()
    if name.lower().endswith(".gz"):
        content = gzip.decompress(content)
    assert content.decode() == cli(*command, "--format", output_format)[1]
