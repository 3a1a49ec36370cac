"""The GFF3 writer."""

import io

import pyarrow as pa

from dctgpu.formats.gff import write_annotations, write_published_annotations


def test_gff3_escapes_exactly_the_reserved_characters():
    row = {
        "query": ">a~b/é|.:^*$@!+_?-",
        "query_domain": "1-9",
        "evalue": 0.5,
        "label": '5\'-β "x" <y>{z}#~*@\\ ;=&,%\t\n\r\x01\x7f',
    }
    file = io.BytesIO()
    write_published_annotations([pa.Table.from_pylist([row])], file)
    fields = file.getvalue().decode().splitlines()[2].split("\t")
    assert fields[0] == "%3Ea%7Eb%2F%C3%A9|.:^*$@!+_?-"
    assert fields[8] == (
        'ID=>a~b/é|.:^*$@!+_?-_1;Name=5\'-β "x" <y>{z}#~*@\\ %3B%3D%26%2C%25%09%0A%0D%01%7F'
    )


def test_only_labeled_rows_are_domains_and_lines_are_sorted():
    rows = {
        "query": ["p"] * 3,
        "query_domain": ["1-9,30-39", "10-29", "40-50"],
        "domain_id": ["p_1", "p_2", "p_disordered_1"],
        "label": ["a.1.1", "unannotated", "disordered"],
    }
    file = io.BytesIO()
    write_annotations([pa.table(rows)], file)
    features = [line.split("\t") for line in file.getvalue().decode().splitlines()[2:]]
    assert [(fields[2], fields[3], fields[8].split(";")[0]) for fields in features] == [
        ("polypeptide_domain", "1", "ID=p_1"),
        ("polypeptide_region", "10", "ID=p_2"),
        ("polypeptide_domain", "30", "ID=p_1"),
        ("intrinsically_unstructured_polypeptide_region", "40", "ID=p_disordered_1"),
    ]
