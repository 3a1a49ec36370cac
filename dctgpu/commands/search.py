"""`search`: the best target proteins of each query."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import pyarrow as pa

from dctgpu.commands.search_chunk import SearchChunk
from dctgpu.commands.search_job import add_aligner_to_job, create_search_job
from dctgpu.commands.temporary_database import build_temporary_database
from dctgpu.core.config import DEFAULT_ALIGNED_HIT_COUNT, DEFAULT_HIT_COUNT, Runtime
from dctgpu.core.errors import DatabaseError, UsageError
from dctgpu.database.reader import Database
from dctgpu.database.taxa import select_by_taxon
from dctgpu.execution.eager import make_eager
from dctgpu.execution.inputs import OpenedSource, ProteinSource, open_query, open_targets
from dctgpu.execution.progress import ProgressCallback
from dctgpu.execution.query_job import QueryJob
from dctgpu.execution.stream_inputs import declare_inputs
from dctgpu.formats.record_reader import RecordReader
from dctgpu.formats.taxonomy import Taxa, TaxonFilter
from dctgpu.formats.text import PathLike
from dctgpu.retrieval.hit_table import HitTableBuilder
from dctgpu.retrieval.msa_table import MsaTableBuilder
from dctgpu.retrieval.searcher import HitSearcher, SearchBackend
from dctgpu.retrieval.selection import HitFilters
from dctgpu.retrieval.target_subset import TargetSubset
from dctgpu.retrieval.vector_space import DCT, STRUCTURE, Rank

DEFAULT_EVALUE = 10
DEFAULT_MSA_EVALUE = 0.001  # as in HHblits; one unrelated sequence misleads a profile
DEFAULT_MSA_HIT_COUNT = 1000
MAX_MSA_CHUNK_HITS = 1 << 18  # each keeps its alignment's columns in memory


class _SearchInputs(NamedTuple):
    source: OpenedSource
    targets: Database
    is_temporary: bool  # whether either is a temporary database


@declare_inputs("query", "database", "aligner", "taxdump")
def stream_search(
    query: ProteinSource,
    database: ProteinSource,
    *,
    k: int | None = None,
    rank: Rank | None = None,
    evalue: float | None = None,
    min_identity: float = 0,
    min_coverage: float = 0,
    no_self: bool = False,
    taxon: Taxa | None = None,
    exclude_taxon: Taxa | None = None,
    taxdump: PathLike | None = None,
    reciprocal_best: bool = False,
    all_alignments: bool = False,
    sensitive: bool = False,
    engine: SearchBackend = "auto",
    probes: int | None = None,
    align: bool = False,
    aligner: PathLike | None = None,
    columns: Sequence[str] | None = None,
    a3m: bool = False,
    unfinished: bool = False,
    runtime: Runtime = Runtime(),
    progress: ProgressCallback | None = None,
) -> QueryJob:
    """Of each query's `k` best target proteins, those within `evalue`, best first.

    The query and the targets are each a database, files or directories of sequences or structures,
    or sequences in memory. `rank` is by default `structure`, if the database has those vectors.
    The engine `auto` scans exactly, unless there is an index. `align` aligns those `k` targets, and
    ranks them again. `k` is by default 200, or 50 with `align`, and `evalue` 10.
    `probes` is the number of index lists to search, `aligner` a file of weights, and `columns` the
    names of the output columns; a `+` before the first adds them to the default ones.
    `min_identity` and `min_coverage`, of both proteins, are fractions. `no_self` drops a target with
    the query's id. `reciprocal_best` keeps a best hit only if the query is that target's best hit.
    `sensitive` aligns more candidates, in about twice the time.
    `all_alignments` adds a row for each further significant alignment of a hit, as of a repeat.
    `taxon` and `exclude_taxon` restrict the targets to NCBI taxon ids, before `k` applies; with a
    `taxdump` they take whole clades, and names too.
    With `a3m` there is a row for each query instead, with its multiple alignment in the column
    `a3m`; `k` is then by default 1,000 without `align`, and `evalue` 0.001.
    """
    if align and rank == "dct":
        raise UsageError("--align ranks by structure; omit --rank dct")
    if aligner and not align:
        raise UsageError("--aligner needs --align")
    if probes is not None and engine == "scan":
        raise UsageError("--probes cannot be used with --engine scan")
    if reciprocal_best and (align or k not in (None, 1)):
        raise UsageError("--reciprocal-best lists one hit for each query; omit -k and --align")
    if a3m and columns is not None:
        raise UsageError("--columns cannot be used with the a3m format")
    if a3m and rank == "dct":
        raise UsageError("a3m needs alignments, which --rank dct does not compute")
    if k is None:
        k = _choose_hit_count(align, reciprocal_best, a3m)
    if evalue is None:
        evalue = DEFAULT_MSA_EVALUE if a3m else DEFAULT_EVALUE
    filters = HitFilters(min_identity=min_identity, min_coverage=min_coverage, no_self=no_self)
    # FASTA inputs may take long to embed, so these are checked first.
    HitTableBuilder.from_option(columns, DCT if rank == "dct" else STRUCTURE, align)
    source = open_query(query, unfinished)
    is_consumed = database is query and isinstance(source, RecordReader)  # as a generator is
    opened_targets = open_targets(source if is_consumed else database, unfinished)
    taxon_filter = TaxonFilter.from_options(taxon, exclude_taxon, taxdump)
    if isinstance(opened_targets, RecordReader):
        if engine == "faiss":
            raise UsageError("--engine faiss needs a database with an index, not FASTA targets")
        if taxon_filter:
            _check_target_taxa(opened_targets, taxon_filter)

    source, targets, is_temporary = _build_databases(
        source, opened_targets, reciprocal_best, runtime, progress
    )
    subset = None
    if taxon_filter:
        subset = TargetSubset.from_mask(targets, select_by_taxon(targets, taxon_filter))
    searcher = HitSearcher.from_options(
        targets, source, k, rank, evalue, engine, probes, filters, sensitive, subset
    )
    table_builder = (
        MsaTableBuilder() if a3m else HitTableBuilder.from_option(columns, searcher.space, align)
    )
    if align and searcher.space == DCT:
        raise DatabaseError(
            "--align ranks by structure, so it needs a database built from FASTA with a head"
        )
    if a3m and searcher.space == DCT:
        raise DatabaseError("a3m needs alignments, and so the ranking by structure")
    if all_alignments and searcher.space == DCT:
        raise UsageError("--all-alignments needs the ranking by structure")
    reverse_searcher = None
    if reciprocal_best:
        assert isinstance(source, Database)
        rank = cast(Rank, searcher.space.name)
        reverse_searcher = HitSearcher.from_options(
            source, targets, 1, rank, math.inf, "auto", filters=filters, sensitive=sensitive
        )
    process_chunk = SearchChunk(searcher, table_builder, align, all_alignments, reverse_searcher)
    reciprocal_identity = reverse_searcher and reverse_searcher.database.manifest.chunks
    job = create_search_job(
        searcher,
        source,
        process_chunk,
        table_builder.schema,
        runtime,
        progress,
        reciprocal_identity,
        all_alignments,
    )
    if align:
        job = add_aligner_to_job(job, aligner)
    if a3m:
        max_chunk_proteins = max(MAX_MSA_CHUNK_HITS // searcher.k, 1)
        job = replace(job, max_chunk_proteins=min(job.max_chunk_proteins, max_chunk_proteins))
    return replace(
        job,
        uses_temporary_files=is_temporary,
        empty_result_warning=_describe_empty_result(evalue, filters, reciprocal_best),
    )


search = make_eager(stream_search)


def _describe_empty_result(evalue: float, filters: HitFilters, reciprocal_best: bool) -> str:
    options = {
        "--min-identity": filters.min_identity > 0,
        "--min-coverage": filters.min_coverage > 0,
        "--no-self": filters.no_self,
        "--reciprocal-best": reciprocal_best,
    }
    active_options = " and ".join(name for name, is_active in options.items() if is_active)
    message = f"no hit has an E-value of {evalue:g} or less"
    return f"{message} and passes {active_options}" if active_options else message


def _choose_hit_count(align: bool, reciprocal_best: bool, a3m: bool) -> int:
    if reciprocal_best:
        return 1
    if align:
        return DEFAULT_ALIGNED_HIT_COUNT
    return DEFAULT_MSA_HIT_COUNT if a3m else DEFAULT_HIT_COUNT


def _check_target_taxa(targets: RecordReader, taxon_filter: TaxonFilter) -> None:
    """Reject a filter that cannot apply before the targets are embedded, which takes long."""
    if targets.is_rereadable:
        descriptions = pa.array([record.description for record in targets], pa.string())
        taxon_filter.check_descriptions(descriptions, targets.name)


def _build_databases(
    source: OpenedSource,
    targets: OpenedSource,
    needs_query_database: bool,
    runtime: Runtime,
    progress: ProgressCallback | None,
) -> _SearchInputs:
    """Build targets that are records into a temporary database, with the settings of the queries."""
    is_temporary = False
    if isinstance(targets, RecordReader):
        is_same_input = source is targets or (
            isinstance(source, RecordReader) and source.paths and source.paths == targets.paths
        )
        like = source if isinstance(source, Database) else None
        targets = build_temporary_database(targets, like, runtime, progress)
        source = targets if is_same_input else source
        is_temporary = True
    if needs_query_database and isinstance(source, RecordReader):
        source = build_temporary_database(source, targets, runtime, progress)
        is_temporary = True
    return _SearchInputs(source, targets, is_temporary)
