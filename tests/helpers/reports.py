"""Reads the data of an HTML report without a browser."""

import json
import re
import zlib
from base64 import b64decode


def read_report(path):
    """Return its data, with `proteins` and `rows` as lists of dicts."""
    elements = dict(re.findall(r'<script id="(\w+)"[^>]*>([^<]*)<', path.read_text()))
    data = json.loads(_decode_text(elements["data"]))
    proteins = _list_records(data["proteins"])
    rows = _list_records(data["rows"])
    blocks = map(_decode_text, elements["alignments"].split())
    if alignments := [line for block in blocks for line in block.split("\n")]:
        rows = [{**row, "alignment": line} for row, line in zip(rows, alignments, strict=True)]
    return {**data, "proteins": proteins, "rows": rows}


def _decode_text(encoded):
    return zlib.decompress(b64decode(encoded)).decode()


def _list_records(columns):
    lists = [
        column if isinstance(column, list) else [column["values"][i] for i in column["indices"]]
        for column in columns.values()
    ]
    return [dict(zip(columns, values, strict=True)) for values in zip(*lists, strict=True)]
