"""The format and the compression that an output's file name implies, for all commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from dctgpu.core.errors import UsageError
from dctgpu.formats.text import PathLike

Compression = Literal["gz", "bz2", "xz", "zst"]

_COMPRESSION_BY_SUFFIX: dict[str, Compression] = {
    ".gz": "gz",
    ".bz2": "bz2",
    ".xz": "xz",
    ".zst": "zst",
}
_FORMAT_BY_SUFFIX = {
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".m8": "m8",
    ".a3m": "a3m",
    ".gff": "gff3",
    ".gff3": "gff3",
    ".fa": "fasta",
    ".faa": "fasta",
    ".fasta": "fasta",
    ".npz": "npz",
    ".dom": "dom",
    ".db": "db",
    ".index": "index",
    ".png": "png",
    ".svg": "svg",
    ".pdf": "pdf",
}
BINARY_FORMATS = {"parquet", "npz", "db", "index"}


def infer_compression(output: PathLike | None) -> Compression | None:
    """Return the compression that the last suffix implies, ignoring case."""
    return _COMPRESSION_BY_SUFFIX.get(Path(output or "").suffix.lower())


def get_uncompressed_name(path: PathLike) -> str:
    """Return the file name of `path` without its compression suffix."""
    return Path(path).stem if infer_compression(path) else Path(path).name


def infer_format(output: PathLike | None) -> str | None:
    """Return the format of the suffix, ignoring case and compression; None if it is unknown."""
    name = get_uncompressed_name(output or "")
    return _FORMAT_BY_SUFFIX.get(Path(name).suffix.lower())


def resolve_format(output: PathLike | None, requested: str | None, supported: Sequence[str]) -> str:
    """Return `requested`, else the format of `output`'s suffix, else `supported[0]`."""
    inferred = infer_format(output)
    if inferred == "parquet" and requested == "tsv":  # both hold the same table
        requested = None
    if requested is not None and requested not in supported:
        raise UsageError(f"format must be one of {', '.join(supported)}, not {requested!r}")
    resolved = requested or inferred or supported[0]
    if resolved not in supported:
        raise UsageError(
            f"{output}: the suffix implies {resolved}, but the formats are {', '.join(supported)}"
        )
    if inferred == "parquet" and resolved != inferred:
        raise UsageError(f"{output}: a .parquet file cannot hold the format {resolved}")
    if resolved in BINARY_FORMATS and infer_compression(output):
        raise UsageError(f"{output}: {resolved} is a binary format; omit the compression suffix")
    return resolved
