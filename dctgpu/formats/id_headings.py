"""Recognizes the usual headings of a column of protein ids."""

import re

_ID_HEADING = re.compile(
    r"(id|accession|acc|entry|name|query|target|representative|member|protein|gene|domain|sequence"
    r"|seq|sid)s?([ _.-]?(id|name|accession)s?)?",
    re.IGNORECASE,
)


def is_id_heading(text: str) -> bool:
    return bool(_ID_HEADING.fullmatch(text))
