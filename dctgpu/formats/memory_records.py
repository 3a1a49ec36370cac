"""Protein records that a Python caller passes in memory. They are cleaned as FASTA entries are."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.errors import InputError, UsageError
from dctgpu.formats.arguments import create_type_error
from dctgpu.formats.fasta import parse_entry_batches
from dctgpu.formats.fasta_records import Record
from dctgpu.formats.memory_tables import (
    ID_HEADINGS,
    INDEX_HEADING,
    Columns,
    create_string_table,
    find_heading,
    is_instance_of,
)

BATCH_RECORDS = 4096
SEQUENCE_HEADINGS = ("sequence", "seq")

_ID_HEADINGS = (*ID_HEADINGS, "name", "header", INDEX_HEADING)
_UNKNOWN_ID = "<unknown id>"  # Biopython's defaults
_UNKNOWN_DESCRIPTION = "<unknown description>"


class SeqRecord(Protocol):
    """A Biopython `SeqRecord`, or any object with these attributes."""

    @property
    def id(self) -> str | None: ...

    @property
    def seq(self) -> object: ...


@dataclass(frozen=True, eq=False)
class MemoryRecords:
    """A copy of the caller's records, which can be read repeatedly. It implements `RecordInput`.

    Attributes:
        name: The parameter that received them.
        table: The string columns `header`, as in FASTA, and `sequence`.
    """

    name: str
    table: pa.Table

    @classmethod
    def from_columns(cls, columns: Columns, parameter: str) -> "MemoryRecords":
        """Use the columns of sequences, ids and descriptions. Without ids, rows count from 0."""
        headings = {
            "sequence": find_heading(columns, SEQUENCE_HEADINGS),
            "id": find_heading(columns, _ID_HEADINGS),
            "description": find_heading(columns, ["description"]),
        }
        if headings["sequence"] is None:
            raise UsageError(
                f"{parameter} needs a column named sequence; it has {', '.join(columns)[:200]}"
            )
        selected = {name: columns[heading] for name, heading in headings.items() if heading}
        table = create_string_table(selected, parameter)
        if len(table) == 0:
            raise InputError(f"{parameter}: holds no sequences")
        if "id" in selected:
            headers = table["id"]
            _validate_ids(headers, parameter)
        else:
            headers = pa.array(np.arange(len(table))).cast(pa.large_string())
        if "description" in selected:
            separator = pa.scalar(" ", pa.large_string())
            headers = pc.binary_join_element_wise(headers, table["description"], separator)
        headers = pc.utf8_rtrim_whitespace(pc.replace_substring(headers, "\n", " "))
        # As a file's line ends are translated.
        sequences = pc.replace_substring(table["sequence"], "\r", "\n")
        return cls(parameter, pa.table({"header": headers, "sequence": sequences}))

    @classmethod
    def from_items(
        cls, items: Sequence[Any], parameter: str, ids: Sequence[Any] | None = None
    ) -> "MemoryRecords":
        """Use sequences, `SeqRecord`s, (id, sequence) tuples or dicts. `ids` replace their ids."""
        columns: Columns = {"sequence": items}
        if not all(type(item) is str for item in items):
            rows = [_split_item(item, index, parameter) for index, item in enumerate(items)]
            columns = dict(
                zip(("id", "description", "sequence"), zip(*rows, strict=True), strict=True)
            )
        if ids is not None:
            columns["id"] = ids
        return cls.from_columns(columns, parameter)

    @property
    def size(self) -> int:
        return self.table.nbytes

    def read_batches(self) -> Iterator[tuple[list[Record], float]]:
        for records in parse_entry_batches(self._format_entries(), self.name):
            yield records, records[-1].record_number / len(self.table)

    def compute_identity(self) -> object:
        digest = blake2b()
        for entries in self._format_entries():
            digest.update("\n>".join(entries).encode())
        return digest.hexdigest()

    def _format_entries(self) -> Iterator[list[str]]:
        separator = pa.scalar("\n", pa.large_string())
        for batch in self.table.to_batches(BATCH_RECORDS):
            yield pc.binary_join_element_wise(*batch.columns, separator).to_pylist()


class CleanRecords(MemoryRecords):
    """Records that have been read already. Cleaning them again could skip one, and shift the rest.

    Its `table` has the columns `id`, `description` and `sequence`.
    """

    def read_batches(self) -> Iterator[tuple[list[Record], float]]:
        record_count = 0
        for batch in self.table.to_batches(BATCH_RECORDS):
            records = [
                Record(row["id"], row["description"], row["sequence"], self.name, record_number)
                for record_number, row in enumerate(batch.to_pylist(), record_count + 1)
            ]
            record_count += len(records)
            yield records, record_count / len(self.table)

    def compute_identity(self) -> object:
        return blake2b(repr(self.table.to_pydict()).encode()).hexdigest()


def is_single_record(value: object) -> bool:
    """Whether `value` is one Biopython sequence or record, which iterates over its letters."""
    return _is_seq_record(value) or _is_seq(value)


def _is_seq_record(value: object) -> bool:
    return hasattr(value, "seq") and hasattr(value, "id") and not hasattr(value, "columns")


def _is_seq(value: object) -> bool:
    return any(is_instance_of(value, "Bio.Seq", name) for name in ("Seq", "MutableSeq"))


def _split_item(item: Any, index: int, parameter: str) -> tuple[object, object, object]:
    """Return the id, the description and the sequence of the item with this `index`."""
    if _is_seq_record(item):
        record_id = index if item.id in (None, _UNKNOWN_ID) else item.id
        description = getattr(item, "description", "") or ""
        first_word, _, rest = description.partition(" ")
        if first_word == record_id or description == _UNKNOWN_DESCRIPTION:
            description = rest if first_word == record_id else ""
        return record_id, description, item.seq
    if isinstance(item, tuple | list) and len(item) == 2:
        return item[0], "", item[1]
    if isinstance(item, Mapping) and "sequence" in item:
        return item.get("id", index), item.get("description"), item["sequence"]
    if item is None or isinstance(item, str) or _is_seq(item):
        return index, "", item
    expected = "a sequence, a SeqRecord or a tuple (id, sequence)"
    raise create_type_error(f"{parameter}[{index}]", expected, item)


def _validate_ids(ids: pa.ChunkedArray, parameter: str) -> None:
    """As in a FASTA header, the id is the first word, which must keep distinct ids distinct."""
    if (index := pc.index(ids, "").as_py()) >= 0:
        raise InputError(f"{parameter}, record {index + 1}: the id is missing")
    if not pc.any(pc.match_substring_regex(ids, r"[\s\pZ]")).as_py():
        return
    ids_by_first_word: dict[str, str] = {}
    for record_id in pc.unique(ids).to_pylist():
        earlier_id = ids_by_first_word.setdefault(record_id.split(None, 1)[0], record_id)
        if earlier_id != record_id:
            raise InputError(
                f"{parameter}: the ids {earlier_id[:60]!r} and {record_id[:60]!r} have the same "
                "first word; an id cannot contain whitespace"
            )
