"""The cost of `search --taxon`: reading a taxdump of real size, and searching part of a database.

python -m bench.taxon_filter [--retrieval QUERIES TARGETS]

The taxdump, the descriptions and the subsets are synthetic. `bench.search_scale` builds databases
for `--retrieval`.
"""

import argparse
import tarfile
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu import Database, Runtime
from dctgpu.core.config import DCTDOMAIN_CONFIG, DEFAULT_HIT_COUNT
from dctgpu.core.intervals import create_list_array
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Ints
from dctgpu.database.compact import ChunkContents, write_new_database
from dctgpu.database.records import RECORD_SCHEMA
from dctgpu.database.taxa import select_by_taxon
from dctgpu.formats.tables import write_lines
from dctgpu.formats.taxonomy import TaxonFilter
from dctgpu.retrieval.hits import OutputRequest
from dctgpu.retrieval.searcher import HitSearcher, SearchBackend
from dctgpu.retrieval.target_subset import TargetSubset

T = TypeVar("T")

NODE_COUNT = 2_700_000
PROTEIN_COUNT = 1_000_000
CHUNK_PROTEINS = 40_000
QUERY_COUNT = 30
FRACTIONS = (1, 0.99, 0.5, 0.15, 0.1, 0.001)
MAX_EVALUE = 0.001  # of the hits that count for recall


def time_call(title: str, function: Callable[[], T]) -> T:
    start = time.perf_counter()
    cpu_start = time.process_time()
    result = function()
    seconds = time.perf_counter() - start
    print(f"{title:<48} {seconds:5.2f} s, CPU {time.process_time() - cpu_start:5.2f} s", flush=True)
    return result


def format_integers(values: Ints) -> pa.Array:
    return pa.array(values).cast(pa.string())


def write_taxdump(directory: Path, rng: np.random.Generator) -> Path:
    """Write a random tree about 40 levels deep, and return the archive of its files."""
    taxa = np.arange(1, NODE_COUNT + 1)
    parents = (taxa * rng.uniform(0.45, 1, NODE_COUNT)).astype(np.int64).clip(2)
    parents[:2] = 1  # every other taxon is in the clade 2
    ids = format_integers(taxa)
    names = pc.binary_join_element_wise("Examplobacter synthesis strain", ids, " ")
    further_fields = ["species", "XX", "0", "1", "11", "1", "0", "1", "1", "0", "code compliant\t|"]
    with open(directory / "nodes.dmp", "wb") as file:
        write_lines(file, "\t|\t", ids, format_integers(parents), *further_fields)
    with open(directory / "names.dmp", "wb") as file:
        write_lines(file, "\t|\t", ids, names, "", "scientific name\t|")
        write_lines(file, "\t|\t", ids[::2], names[::2], "", "authority\t|")
    with tarfile.open(directory / "taxdump.tar.gz", "w:gz", compresslevel=1) as archive:
        for name in ("names.dmp", "nodes.dmp"):
            archive.add(directory / name, name)
    return directory / "taxdump.tar.gz"


def create_chunk(start: int, rng: np.random.Generator) -> ChunkContents:
    """Return proteins with UniProt's kind of description, and no vectors."""
    indices = np.arange(start, start + CHUNK_PROTEINS)
    ids = format_integers(indices)
    taxa = format_integers(rng.integers(1, NODE_COUNT, CHUNK_PROTEINS))
    prefix = "Glyceraldehyde-3-phosphate dehydrogenase OS=Staphylococcus aureus OX="
    descriptions = pc.binary_join_element_wise(prefix, taxa, " GN=gap", ids, " PE=3 SV=1", "")
    lengths = np.full(CHUNK_PROTEINS, 5)
    columns = [ids, descriptions, pa.repeat("MKVLA", CHUNK_PROTEINS), lengths, indices, indices]
    offsets = np.arange(CHUNK_PROTEINS + 1)
    segments = create_list_array(offsets, pa.repeat("1-5", CHUNK_PROTEINS))
    table = pa.table(columns, schema=RECORD_SCHEMA).append_column("segments", segments)
    return ChunkContents(Proteins(table, offsets, {"size": lengths.astype(np.int32)}))


def time_selection() -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        archive = write_taxdump(directory, rng)
        chunks = (create_chunk(start, rng) for start in range(0, PROTEIN_COUNT, CHUNK_PROTEINS))
        write_new_database(directory / "db", DCTDOMAIN_CONFIG, None, chunks)
        read_filter = TaxonFilter.from_options
        taxon_name = "Examplobacter synthesis strain 2"
        time_call("archive, by name", partial(read_filter, taxon_name, None, archive))
        time_call("archive, by id", partial(read_filter, 2, None, archive))
        taxon_filter = time_call("directory, by id", partial(read_filter, 2, None, directory))
        assert taxon_filter
        select = partial(select_by_taxon, Database(directory / "db"), taxon_filter)
        time_call(f"a clade of {PROTEIN_COUNT:,} proteins", select)


def time_retrieval(query_path: Path, target_path: Path) -> None:
    source = Database(query_path)
    queries = source.take(np.arange(min(QUERY_COUNT, len(source))))
    database = Database(target_path)

    def find_pairs(backend: SearchBackend, subset: TargetSubset | None) -> set[int]:
        searcher = HitSearcher.from_options(
            database, source, DEFAULT_HIT_COUNT, None, 10, backend, subset=subset
        )
        hits, _ = searcher.search(queries, Runtime(), OutputRequest())
        return set(hits.compute_pair_keys(len(database))[hits.evalue <= MAX_EVALUE].tolist())

    find_pairs("auto", None)  # loads the kernels, and verifies the index
    for fraction in FRACTIONS:
        mask = np.random.default_rng(0).random(len(database)) < fraction
        subset = None if mask.all() else TargetSubset.from_mask(database, mask)
        title = f"{len(queries)} queries, {fraction:.1%} of the targets"
        actual = time_call(f"{title}, auto", partial(find_pairs, "auto", subset))
        expected = time_call(f"{title}, scan", partial(find_pairs, "scan", subset))
        print(f"auto finds {len(actual & expected)} of the scan's {len(expected)} significant hits")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.taxon_filter", description=__doc__)
    parser.add_argument("--retrieval", nargs=2, type=Path, metavar=("QUERIES", "TARGETS"))
    options = parser.parse_args()
    if options.retrieval:
        time_retrieval(*options.retrieval)
    else:
        time_selection()


if __name__ == "__main__":
    main()
