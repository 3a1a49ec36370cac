"""Random access to the records of any input, for commands that select a few of them."""

import pyarrow as pa

from dctgpu.core.ragged import Ints
from dctgpu.database.id_lookup import find_proteins, find_rows
from dctgpu.database.reader import Database
from dctgpu.database.stored_records import read_stored_records
from dctgpu.execution.chunk_reader import read_records
from dctgpu.execution.inputs import ProteinSource, get_source_name, open_targets


class RecordSet:
    """The usable, distinct records of `source`, which the parameter `parameter` received.

    Attributes:
        name: Names the source in a message.
        paths: The FASTA and structure files that were read.
        contents: A database, which stays on disk, or else a table of `RECORD_SCHEMA`.
    """

    def __init__(self, source: ProteinSource, parameter: str) -> None:
        opened = open_targets(source, unfinished=False, parameter=parameter)
        self.name = get_source_name(opened)
        self.paths = [] if isinstance(opened, Database) else opened.paths
        self.contents = opened if isinstance(opened, Database) else read_records(opened)

    def __len__(self) -> int:
        return len(self.contents)

    def find_ids(self, ids: list[str]) -> Ints:
        """Return the index of each id or accession, or -1."""
        if isinstance(self.contents, Database):
            return find_proteins(self.contents, ids)
        return find_rows(self.contents["id"], ids, self.name)

    def take(self, indices: Ints) -> pa.Table:
        """Return these records as a table of `RECORD_SCHEMA`."""
        if isinstance(self.contents, Database):
            return read_stored_records(self.contents, indices)
        return self.contents.take(indices)
