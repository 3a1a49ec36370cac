"""`index`: builds a database's index, or updates it."""

from dctgpu.core.config import Runtime
from dctgpu.database.reader import open_database
from dctgpu.database.writer import lock_database
from dctgpu.execution.indexer import Indexer
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.text import PathLike
from dctgpu.retrieval.ivf import load_faiss
from dctgpu.retrieval.vector_space import Rank


@validate_argument_types
def index(database: PathLike, *, rank: Rank | None = None, runtime: Runtime = Runtime()) -> None:
    """Verify the existing index shards, and build the missing and the corrupt ones.

    Args:
        database: The database's directory.
        rank: The vectors to index, `structure` or `dct`; by default those that `search` uses.
            With `structure`, the sequence seeds are indexed too.
        runtime: The device and the thread count.
    """
    load_faiss()
    path = open_database(database, unfinished=False).path
    with lock_database(path) as manifest:
        assert manifest
        indexer = Indexer(path, manifest, rank, runtime)
        indexer.update_index(manifest.exclude_unfinished_job(), is_final=True)
