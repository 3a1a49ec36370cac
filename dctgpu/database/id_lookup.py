"""Finds proteins by id or by accession. An exact id wins; an ambiguous accession is an error."""

from collections.abc import Callable, Collection, Iterable
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.errors import InputError
from dctgpu.core.ragged import Ints
from dctgpu.database.reader import Database
from dctgpu.formats.m8 import extract_accessions

MAX_NAMED_CANDIDATES = 5

# The ids that MMseqs2 leaves whole: UniRef's clusters and AlphaFold DB's models.
_EMBEDDED_ACCESSION = r"^UniRef\d+_([^~]+).*$|^(?:AFDB:)?AF-(\w+(?:-\d+)?)-F\d+(?:[-_~].*)?$"
_VERSIONED_ACCESSION = r"^([A-Z]{2,}_?\d+)\.\d+$"  # of RefSeq, GenBank and Ensembl

_Ids: TypeAlias = pa.Array | pa.ChunkedArray


def find_proteins(database: Database, ids: Collection[str] | _Ids) -> Ints:
    """Return the protein index of each id or accession, or -1 if `database` lacks it."""

    def read_id_blocks() -> Iterable[_Ids]:
        return (proteins.table["id"] for proteins in database.stream(["id"], ()))

    return _find_in_blocks(read_id_blocks, ids, str(database.path))


def find_rows(known_ids: Collection[str] | _Ids, ids: Collection[str] | _Ids, source: str) -> Ints:
    """Return the index in `known_ids` of each id or accession, or -1. `source` is for messages."""
    id_block = _create_id_array(known_ids)
    return _find_in_blocks(lambda: [id_block], ids, source)


def _create_id_array(ids: Collection[str] | _Ids) -> pa.Array:
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        return pa.chunked_array(ids).cast(pa.string()).combine_chunks()
    return pa.array(list(ids), pa.string())


def _find_in_blocks(
    read_id_blocks: Callable[[], Iterable[_Ids]], ids: Collection[str] | _Ids, source: str
) -> Ints:
    requested = _create_id_array(ids).fill_null("").dictionary_encode()
    distinct_ids = requested.dictionary
    indices = np.full(len(distinct_ids), -1)
    exact_matches = _match_blocks(read_id_blocks(), distinct_ids, lambda block: [block])
    indices[np.asarray(exact_matches["request"])] = exact_matches["index"]
    unmatched = np.flatnonzero(indices < 0)
    if len(unmatched):
        accessions = distinct_ids.take(unmatched)
        matches = _match_blocks(read_id_blocks(), accessions, _list_accessions)
        _reject_ambiguous_matches(matches, accessions, source)
        indices[unmatched[np.asarray(matches["request"])]] = matches["index"]
    return indices[np.asarray(requested.indices)]


def _list_accessions(ids: pa.Array) -> list[pa.Array]:
    """Return each id's accession, and the same without a version; null where it has none."""
    accessions = pc.replace_substring_regex(extract_accessions(ids), _EMBEDDED_ACCESSION, r"\1\2")
    unversioned = pc.replace_substring_regex(accessions, _VERSIONED_ACCESSION, r"\1")
    return [accessions, pc.if_else(pc.equal(unversioned, accessions), None, unversioned)]


def _match_blocks(
    id_blocks: Iterable[_Ids], requested: pa.Array, list_keys: Callable[[pa.Array], list[pa.Array]]
) -> pa.Table:
    """Return a row for each known id with a key in `requested`.

    The columns are `request`, the index in `requested`, and the known id's `index` and `id`.
    """
    schema = pa.schema({"request": pa.int32(), "index": pa.int64(), "id": pa.string()})
    matches = [schema.empty_table()]
    offset = 0
    for block in _concatenate_blocks(id_blocks, len(requested)):
        for keys in list_keys(block):
            request = pc.index_in(keys, requested)
            rows = np.flatnonzero(request.is_valid())
            matches.append(
                pa.table([request.take(rows), offset + rows, block.take(rows)], schema=schema)
            )
        offset += len(block)
    return pa.concat_tables(matches)


def _concatenate_blocks(id_blocks: Iterable[_Ids], min_length: int) -> Iterable[pa.Array]:
    """Yield arrays of at least `min_length` ids, since each lookup hashes the whole request."""
    pending: list[pa.Array] = []
    for block in id_blocks:
        pending.append(_create_id_array(block))
        if sum(map(len, pending)) >= min_length:
            yield pa.concat_arrays(pending)
            pending = []
    if pending:
        yield pa.concat_arrays(pending)


def _reject_ambiguous_matches(matches: pa.Table, accessions: pa.Array, source: str) -> None:
    requests = np.asarray(matches["request"])
    is_ambiguous = np.bincount(requests) > 1
    if not is_ambiguous.any():
        return
    request = int(is_ambiguous.argmax())
    candidates = matches["id"].filter(requests == request).to_pylist()
    suffix = ", ..." if len(candidates) > MAX_NAMED_CANDIDATES else ""
    raise InputError(
        f"{source}: the accession {accessions[request]} matches {len(candidates):,} proteins "
        f"({', '.join(candidates[:MAX_NAMED_CANDIDATES])}{suffix}); give the whole id"
    )
