"""Reads NCBI's taxdump: the tree in nodes.dmp, and merged.dmp and names.dmp beside it."""

import tarfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TextIO, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dctgpu.core.errors import InputError, UsageError
from dctgpu.core.ragged import Ints, find_sorted
from dctgpu.formats.text import PathLike, open_text

NODES_FILE = "nodes.dmp"
MERGED_FILE = "merged.dmp"
NAMES_FILE = "names.dmp"
ARCHIVE_BLOCK_BYTES = 1 << 16
MAX_TREE_DEPTH = 256  # NCBI's longest lineages have about 40 nodes

# The separator is tab, bar, tab. Split at tabs, every second field is a bar.
_ID_FIELDS = {"f0": pa.int64(), "f2": pa.int64()}  # a taxon and its parent, or its new id
_NAME_FIELDS = {"f0": pa.int64(), "f2": pa.string(), "f4": pa.string(), "f6": pa.string()}


@dataclass(frozen=True)
class Taxonomy:
    """A tree of taxa. An id that was merged into another is a child of that one."""

    path: PathLike
    taxa: Ints  # the id of each node, ascending
    parents: Ints  # the index of each node's parent; a root is its own
    is_merged: NDArray[np.bool_]
    named_taxa: dict[str, list[int]]  # the taxa of each name that was requested, in lower case

    def find_nodes(self, taxa: Ints) -> Ints:
        """Return the node index of each of `taxa`, or -1."""
        return find_sorted(self.taxa, taxa)

    def resolve_taxon(self, taxon: int | str) -> int:
        """Return the present id of a taxon that is given by an id, merged or not, or by a name."""
        candidates = self.named_taxa.get(taxon.lower(), []) if isinstance(taxon, str) else [taxon]
        nodes = self.find_nodes(np.array(candidates, np.int64))
        if len(nodes) > 1:
            ids = ", ".join(map(str, candidates))
            raise UsageError(f"the taxon name {taxon!r} is ambiguous; give one of the ids {ids}")
        if len(nodes) == 0 or nodes[0] < 0:
            raise UsageError(f"{self.path} has no taxon {taxon!r}")
        node = nodes[0]
        return int(self.taxa[self.parents[node] if self.is_merged[node] else node])

    def match_clades(self, taxa: Ints, clades: Ints) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return which of `taxa` are in any of `clades`, and which `clades` hold any of `taxa`.

        `clades` are results of `resolve_taxon`. A taxon that the tree lacks is in no clade.
        """
        clade_nodes = self.find_nodes(clades)
        is_clade = np.zeros(len(self.taxa), bool)
        is_clade[clade_nodes] = True
        is_ancestor = np.zeros(len(self.taxa), bool)
        is_member = np.zeros(len(taxa), bool)
        nodes = self.find_nodes(taxa)
        rows = np.flatnonzero(nodes >= 0)
        nodes = nodes[rows]
        for _ in range(MAX_TREE_DEPTH):
            is_ancestor[nodes] = True
            is_member[rows[is_clade[nodes]]] = True
            parents = self.parents[nodes]
            has_parent = parents != nodes
            if not has_parent.any():
                return is_member, is_ancestor[clade_nodes]
            rows = rows[has_parent]
            nodes = parents[has_parent]
        raise InputError(f"{self.path}: the parents in {NODES_FILE} form a cycle")


def read_taxdump(path: PathLike, names: Collection[str] = ()) -> Taxonomy:
    """Read a directory, its nodes.dmp, or a tar archive. Only `names` are looked up in names.dmp."""
    required_files = [NODES_FILE, NAMES_FILE] if names else [NODES_FILE]
    tables = {}
    for file_name, content in _read_files(Path(path), [*required_files, MERGED_FILE]):
        fields = _NAME_FIELDS if file_name == NAMES_FILE else _ID_FIELDS
        try:
            tables[file_name] = _parse_table(content, fields)
        except (pa.ArrowInvalid, pa.ArrowKeyError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"{path}: {file_name} is not in NCBI's format: {reason}") from None
    for file_name in required_files:
        if file_name not in tables:
            raise InputError(f"{path}: the taxdump has no {file_name}")

    nodes = tables[NODES_FILE]
    if len(nodes) == 0:
        raise InputError(f"{path}: {NODES_FILE} is empty")
    edges = pa.concat_tables([nodes, tables.get(MERGED_FILE, nodes[:0])])
    taxa, rows = np.unique(np.asarray(edges["f0"]), return_index=True)
    parent_taxa = np.asarray(edges["f2"])[rows]
    parents = find_sorted(taxa, parent_taxa)
    is_merged = rows >= len(nodes)
    if len(orphans := np.flatnonzero((parents < 0) & ~is_merged)):
        raise InputError(
            f"{path}: {NODES_FILE} is incomplete: it lacks {parent_taxa[orphans[0]]}, "
            f"the parent of {taxa[orphans[0]]}"
        )
    parents = np.where(parents < 0, np.arange(len(taxa)), parents)
    named_taxa = _find_names(tables[NAMES_FILE], names) if names else {}
    return Taxonomy(path, taxa, parents, is_merged, named_taxa)


def _read_files(path: Path, file_names: Collection[str]) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of those of `file_names` that the taxdump has."""
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    if path.is_dir() or path.suffix == ".dmp":
        directory = path if path.is_dir() else path.parent
        paths = {file_name: directory / file_name for file_name in file_names}
        if not path.is_dir():
            paths[NODES_FILE] = path  # under any name
        for file_name, file_path in paths.items():
            if file_path.exists():
                yield file_name, file_path.read_bytes()
        return
    try:
        with open_text(path) as (text, _):
            stream = cast(TextIO, text).buffer
            with tarfile.open(fileobj=stream, mode="r|", bufsize=ARCHIVE_BLOCK_BYTES) as archive:
                for member in archive:
                    file_name = Path(member.name).name
                    if file_name in file_names and member.isfile():
                        yield file_name, cast(IO[bytes], archive.extractfile(member)).read()
    except tarfile.TarError as error:
        raise InputError(
            f"{path}: {error}; the taxdump must be taxdump.tar.gz, its directory, or {NODES_FILE}"
        ) from None


def _parse_table(content: bytes, fields: dict[str, pa.DataType]) -> pa.Table:
    from pyarrow import csv

    if not content:
        return pa.schema(fields.items()).empty_table()
    return csv.read_csv(
        pa.BufferReader(content),
        csv.ReadOptions(autogenerate_column_names=True),
        csv.ParseOptions(delimiter="\t", quote_char=False),
        csv.ConvertOptions(column_types=fields, include_columns=list(fields), null_values=[]),
    )


def _find_names(table: pa.Table, names: Collection[str]) -> dict[str, list[int]]:
    """Return the taxa of each of `names` in names.dmp. A scientific name outranks a synonym."""
    table = table.rename_columns(["taxon", "name", "unique_name", "name_class"])
    requested = pa.array([name.lower() for name in names])
    scientific: dict[str, list[int]] = defaultdict(list)
    other: dict[str, list[int]] = defaultdict(list)
    for column in ("name", "unique_name"):
        matches = table.filter(pc.is_in(pc.utf8_lower(table[column]), requested))
        for row in matches.to_pylist():
            group = scientific if row["name_class"] == "scientific name" else other
            group[row[column].lower()].append(row["taxon"])
    return {name: sorted(set(taxa)) for name, taxa in (other | scientific).items()}
