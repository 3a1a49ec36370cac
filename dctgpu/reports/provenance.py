"""What a report says about its inputs. It gives file names only: a report is made to be shared."""

import os
from collections.abc import Sequence
from pathlib import Path

from dctgpu.database.reader import Database
from dctgpu.formats.text import PathLike

MAX_LISTED_FILES = 3


def describe_inputs(query_paths: Sequence[PathLike], database: Database | None) -> dict[str, str]:
    """Return those of the keys `query`, `database`, `source`, `licence` and `citation` that apply."""
    provenance = {"query": _describe_files(query_paths)}
    if database is not None:
        metadata = database.metadata
        name = metadata.get("name") or _get_file_name(database.path)
        title = f"{name} {metadata.get('release', '')}".strip()
        provenance["database"] = f"{title} ({len(database):,} sequences)"
        provenance |= {key: metadata.get(key, "") for key in ("source", "licence", "citation")}
    return {key: value for key, value in provenance.items() if value}


def _describe_files(paths: Sequence[PathLike]) -> str:
    names = ", ".join(map(_get_file_name, paths[:MAX_LISTED_FILES]))
    omitted_count = len(paths) - MAX_LISTED_FILES
    return f"{names} and {omitted_count:,} more" if omitted_count > 0 else names


def _get_file_name(path: PathLike) -> str:
    return "standard input" if path == "-" else Path(os.path.abspath(path)).name
