"""The manifest, which alone says what a database holds. Reading it needs no numerical library."""

import json
import re
import zlib
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dctgpu.core.config import EmbeddingConfig, Method
from dctgpu.core.errors import DatabaseError
from dctgpu.formats.output import replace_file

FORMAT_VERSION = 6
FIRST_CHECKSUMMED_FORMAT = 3
FIRST_LABELLED_FORMAT = 6
MANIFEST_FILE = "manifest.json"
CHUNKS_DIRECTORY = "chunks"
LABELS_DIRECTORY = "labels"
PROTEINS_FILE = "proteins.parquet"
OFFSETS_FILE = "offsets.npy"  # in every chunk
# Marks a directory that has never had a manifest, as opposed to one that has lost it.
CREATION_MARKER = "dctgpu.creating"
METADATA_KEYS = ("name", "release", "licence", "source", "citation")
# The JSON key of each field that is stored under another name.
_STORED_KEYS = {
    "config": "recipe",
    "protein_count": "proteins",
    "segment_count": "segments",
    "domain_count": "domains",
    "residue_count": "residues",
    "skipped_count": "skipped",
    "index_in_job": "number",
    "input_digest": "input",
    "provenance": "origin",
    "keys_checksum": "keys",
}
_FIELD_NAMES = {key: name for name, key in _STORED_KEYS.items()}
# Fields that earlier formats lack. They are stored only if they are not empty.
_OPTIONAL_FIELDS = ("kernel_configs", "labels", "label_names", "metadata")
_FILE_NAME = re.compile(r"\w+\.(npy|parquet|bin)")
_CHECKSUM_SUFFIX = b', "checksum": "%08x"}'
_CHECKSUM_SUFFIX_BYTES = len(_CHECKSUM_SUFFIX % 0)


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """How a chunk was computed."""

    device: str
    precision: str
    batch_tokens: int
    kernel_configs: dict[str, str] = field(default_factory=dict)  # the autotuner's choices on a GPU


@dataclass(frozen=True, kw_only=True)
class LabelFile:
    """The manifest's entry of a file in `LABELS_DIRECTORY`."""

    name: str
    size: int
    checksum: int  # its CRC-32
    label_count: int  # of its rows that have a label


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """A chunk's entry in the manifest."""

    name: str  # of its directory under `CHUNKS_DIRECTORY`
    protein_count: int
    segment_count: int
    domain_count: int
    residue_count: int
    skipped_count: int
    files: dict[str, list[int]]  # name -> size in bytes and CRC-32
    index_in_job: int  # among the input chunks of the build that made it
    input_digest: str  # a digest of its records
    provenance: Provenance | None
    first_key: int  # with `keys_checksum`, finds its records in the input if its files are lost
    keys_checksum: int  # a CRC-32 of its record keys
    labels: LabelFile | None = None  # with a row for each protein

    @cached_property
    def json_text(self) -> str:
        """Cached, since a build writes the whole manifest again after each chunk."""
        return json.dumps(self, default=_encode_fields)


@dataclass(frozen=True, kw_only=True)
class BuildJob:
    """The latest run of `build-db`. Its chunks are those from `first_chunk` on."""

    first_chunk: int
    chunk_residues: int
    shard: tuple[int, int] = (1, 1)
    input_digest: str | None = None  # a digest of all its records, set when it finishes


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The contents of `MANIFEST_FILE`; see docs/database.md."""

    config: EmbeddingConfig
    chunks: tuple[Chunk, ...] = ()
    job: BuildJob | None = None
    format: int = FORMAT_VERSION  # a database keeps its head, and so its format, as it grows
    label_names: LabelFile | None = None
    metadata: dict[str, str] = field(default_factory=dict)  # by `METADATA_KEYS`

    @property
    def is_finished(self) -> bool:
        return self.job is None or self.job.input_digest is not None

    @property
    def shard(self) -> tuple[int, int]:
        """The job shard that the database holds, from 1, and the shard count."""
        return self.job.shard if self.job else (1, 1)

    def exclude_unfinished_job(self) -> "Manifest":
        """Return the database as it was before the unfinished job, if there is one, began."""
        if self.job is None or self.is_finished:
            return self
        return replace(self, chunks=self.chunks[: self.job.first_chunk], job=None)

    @property
    def protein_count(self) -> int:
        return sum(chunk.protein_count for chunk in self.chunks)

    @property
    def segment_count(self) -> int:
        return sum(chunk.segment_count for chunk in self.chunks)

    @property
    def domain_count(self) -> int:
        return sum(chunk.domain_count for chunk in self.chunks)

    @property
    def residue_count(self) -> int:
        return sum(chunk.residue_count for chunk in self.chunks)

    @property
    def skipped_count(self) -> int:
        return sum(chunk.skipped_count for chunk in self.chunks)

    @property
    def labelled_count(self) -> int:
        return sum(chunk.labels.label_count for chunk in self.chunks if chunk.labels)

    def list_label_files(self) -> list[LabelFile]:
        entries = [self.label_names, *(chunk.labels for chunk in self.chunks)]
        return [entry for entry in entries if entry]


def is_database(path: Path) -> bool:
    return (path / MANIFEST_FILE).is_file()


def check_manifest_not_lost(path: Path) -> None:
    """Raise if `path` holds chunks that no manifest lists, and is not still being created."""
    if is_database(path) or (path / CREATION_MARKER).exists():
        return
    if any((path / CHUNKS_DIRECTORY).glob("[0-9]*")):
        raise DatabaseError(
            f"{path}: holds chunks, but {MANIFEST_FILE} is missing; "
            "restore that file, or delete the directory and build again"
        )


def read_manifest(path: Path) -> Manifest:
    """Read and verify the manifest of the database directory `path`."""
    if not path.exists():
        raise DatabaseError(f"{path}: no such database")
    if not is_database(path):
        check_manifest_not_lost(path)
        raise DatabaseError(f"{path}: not a dctgpu database; `build-db` makes one from FASTA")
    try:
        content = (path / MANIFEST_FILE).read_bytes()
        data = json.loads(content)
        if data["format"] > FORMAT_VERSION:
            raise DatabaseError(f"{path}: has format {data['format']}, which needs a newer dctgpu")
        has_checksum = data["format"] >= FIRST_CHECKSUMMED_FORMAT or "checksum" in data
        if has_checksum and content != _append_checksum(content[:-_CHECKSUM_SUFFIX_BYTES]):
            raise ValueError("the checksum does not match")
        return _decode_manifest(_decode_fields(data))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DatabaseError(
            f"{path}: {MANIFEST_FILE} is corrupt, or not dctgpu's; restore it, or build again"
        ) from None


def write_manifest(path: Path, manifest: Manifest) -> None:
    """Atomically replace the manifest of the database directory `path`."""
    members = _encode_fields(manifest)
    del members["chunks"]
    opening = json.dumps(members, default=_encode_fields).removesuffix("}")
    chunks = ", ".join(chunk.json_text for chunk in manifest.chunks)
    with replace_file(path / MANIFEST_FILE) as file:
        file.write(_append_checksum(f'{opening}, "chunks": [{chunks}]'.encode()))


def _encode_fields(instance: Any) -> dict[str, Any]:
    """Return the fields of a dataclass by their JSON keys."""
    names = [definition.name for definition in fields(instance)]
    stored = [name for name in names if name not in _OPTIONAL_FIELDS or getattr(instance, name)]
    return {_STORED_KEYS.get(name, name): getattr(instance, name) for name in stored}


def _decode_fields(members: dict[str, Any]) -> dict[str, Any]:
    return {_FIELD_NAMES.get(key, key): value for key, value in members.items()}


def _append_checksum(unclosed_object: bytes) -> bytes:
    """Close a JSON object with a last member that holds the CRC-32 of the bytes before it."""
    return unclosed_object + _CHECKSUM_SUFFIX % zlib.crc32(unclosed_object)


def _decode_manifest(members: dict[str, Any]) -> Manifest:
    config = members["config"]
    job = members["job"]
    return Manifest(
        config=EmbeddingConfig(**{**config, "method": Method(**config["method"])}),
        chunks=tuple(_decode_chunk(_decode_fields(chunk)) for chunk in members["chunks"]),
        job=job and BuildJob(**{**_decode_fields(job), "shard": tuple(job["shard"])}),
        format=members["format"],
        label_names=_decode_label_file(members.get("label_names")),
        metadata=dict(members.get("metadata", {})),
    )


def _decode_chunk(members: dict[str, Any]) -> Chunk:
    provenance = members["provenance"] and Provenance(**members["provenance"])
    labels = _decode_label_file(members.get("labels"))
    chunk = Chunk(**{**members, "provenance": provenance, "labels": labels})
    # Names become paths, some of which are deleted, and an old manifest has no checksum.
    is_valid = (
        re.fullmatch("[0-9]+", chunk.name)
        and all(map(_FILE_NAME.fullmatch, chunk.files))
        and OFFSETS_FILE in chunk.files
        and bool(chunk.protein_count) == bool(chunk.segment_count)
    )
    if not is_valid:
        raise ValueError("invalid chunk entry")
    return chunk


def _decode_label_file(members: dict[str, Any] | None) -> LabelFile | None:
    if members is None:
        return None
    if not _FILE_NAME.fullmatch(members["name"]):
        raise ValueError("invalid label file name")
    return LabelFile(**members)
