"""The `search` command."""

import math
import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from dctgpu.cli import options
from dctgpu.cli.parsing import (
    list_model_files,
    parse_device,
    parse_shard,
    parse_slurm,
    reject_options,
    validate_dctdomain_options,
)
from dctgpu.cli.progress import show_progress
from dctgpu.core.config import Runtime
from dctgpu.core.errors import UsageError
from dctgpu.database.manifest import read_manifest
from dctgpu.formats.columns import M8_COLUMNS
from dctgpu.formats.suffixes import resolve_format

OUTPUT_FORMATS = ("tsv", "parquet", "m8", "a3m", "dctdomain")


def search(
    query: options.Query,
    database: Annotated[
        str,
        Argument(
            metavar="TARGET",
            help="A database; or a FASTA, PDB or mmCIF file, or a directory of them.",
        ),
    ],
    k: Annotated[
        int | None,
        Option(
            "-k",
            "--khits",
            help="Hits per query. Default: 200; 50 with --align, else 1,000 with a3m; "
            "100 with dctdomain.",
        ),
    ] = None,
    rank: options.Rank = None,
    evalue: Annotated[
        float | None,
        Option(
            "-e",
            "--evalue",
            help="The maximum E-value to report; inf for all. Default: 10; 0.001 with a3m.",
        ),
    ] = None,
    min_identity: Annotated[
        float, Option(help="The minimum identity of a hit's alignment, from 0 to 1.")
    ] = 0,
    min_coverage: Annotated[
        float, Option(help="The minimum aligned fraction of both proteins, from 0 to 1.")
    ] = 0,
    no_self: Annotated[
        bool, Option("--no-self", help="Omit the target that has the query's id.")
    ] = False,
    taxon: Annotated[
        list[str] | None,
        Option(
            metavar="TAXA",
            help="Search only targets of these NCBI taxon ids, by OX= or TaxID= in their headers.",
        ),
    ] = None,
    exclude_taxon: Annotated[
        list[str] | None, Option(metavar="TAXA", help="Omit the targets of these taxon ids.")
    ] = None,
    taxdump: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="NCBI's taxdump.tar.gz or its directory. With it, a taxon is a whole clade, "
            "and may be a name.",
        ),
    ] = None,
    reciprocal_best: Annotated[
        bool, Option("--reciprocal-best", help="List only pairs that are each other's best hit.")
    ] = False,
    all_alignments: Annotated[
        bool,
        Option(
            "--all-alignments",
            help="Add a row for each further significant alignment of a hit, as of a repeat.",
        ),
    ] = False,
    sensitive: Annotated[
        bool, Option("--sensitive", help="Use more seeds and align more candidates; slower.")
    ] = False,
    engine: options.SearchBackend = "auto",
    probes: Annotated[
        int | None,
        Option(
            help="IVF lists of the index to search; more give higher recall. Default: 6, or 16 by DCT."
        ),
    ] = None,
    align: Annotated[
        bool, Option("--align", help="Realign the k hits by structure, and re-rank them.")
    ] = False,
    aligner: options.Aligner = None,
    columns: options.Columns = None,
    format: Annotated[
        Literal["tsv", "m8", "a3m", "dctdomain"] | None,
        Option(
            help="m8 is that of MMseqs2; dctdomain is that of DCTdomain; a3m is a multiple alignment "
            "for each query, in the directory -o. "
            "Default: by the suffix of -o, else tsv."
        ),
    ] = None,
    maxlen: Annotated[int | None, Option(hidden=True)] = None,  # DCTdomain's flag
    output: options.Output = None,
    html: options.Html = None,
    force: options.Force = False,
    unfinished: options.Unfinished = False,
    quiet: options.Quiet = False,
    device: options.Device = "auto",
    gpu: options.GpuCount = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    shard: options.Shard = "1/1",
    slurm: options.UseSlurm = False,
    jobs: options.Jobs = 0,
    sbatch: options.Sbatch = None,
    merge_sbatch: options.MergeSbatch = None,
    model: options.Model = None,
) -> None:
    """Find each query's homologs: one row for each target protein, best first.

    Example: dctgpu search query.fa uniref50.dctdb -k 10 --columns +target_description
    """
    from dctgpu.commands import dctdomain_search
    from dctgpu.commands.save import save
    from dctgpu.commands.search import stream_search
    from dctgpu.commands.side_outputs import check_outputs
    from dctgpu.execution.a3m_output import find_a3m_directory

    runtime = Runtime(
        device=parse_device(device, gpu), precision=precision, threads=threads, model=model
    )
    output_format = resolve_format(output, format, OUTPUT_FORMATS)
    is_dctdomain = output_format == "dctdomain"
    is_m8 = output_format == "m8"
    if is_m8:
        reject_options("the m8 format", columns=columns)
        if rank == "dct":
            raise UsageError("m8 needs alignments, which --rank dct does not compute")
    if is_dctdomain:
        validate_dctdomain_options(rank, columns)
        reject_options(
            "--format dctdomain, which is an exact scan with no E-values or alignments",
            evalue=None if evalue == math.inf else evalue,
            engine=engine == "faiss",
            probes=probes,
            align=align,
            aligner=aligner,
            min_identity=min_identity or None,
            min_coverage=min_coverage or None,
            sensitive=sensitive,
            no_self=no_self,
            reciprocal_best=reciprocal_best,
            all_alignments=all_alignments,
            taxon=taxon,
            exclude_taxon=exclude_taxon,
            taxdump=taxdump,
            html=html,
        )
    if maxlen is not None:
        _validate_maxlen(maxlen, database)
    output_file = os.devnull if find_a3m_directory(output, output_format) else output
    inputs = [query, database, aligner, taxdump, *list_model_files(model)]
    check_outputs(output_file, force, inputs, html=html)
    with show_progress(quiet, prints_rows=output is None) as progress:
        if is_dctdomain:
            hit_count = dctdomain_search.DCTDOMAIN_HIT_COUNT if k is None else k
            rows = dctdomain_search.stream_nearest_fingerprints(
                query, database, hit_count, unfinished, runtime, progress
            )
        else:
            rows = stream_search(
                query,
                database,
                k=k,
                rank=rank,
                evalue=evalue,
                engine=engine,
                probes=probes,
                align=align,
                min_identity=min_identity,
                min_coverage=min_coverage,
                sensitive=sensitive,
                no_self=no_self,
                taxon=taxon,
                exclude_taxon=exclude_taxon,
                taxdump=taxdump,
                reciprocal_best=reciprocal_best,
                all_alignments=all_alignments,
                aligner=aligner,
                columns=M8_COLUMNS if is_m8 else columns,
                a3m=output_format == "a3m",
                unfinished=unfinished,
                runtime=runtime,
                progress=progress,
            )
        save(
            rows,
            output,
            format=None if is_dctdomain else output_format,
            write=dctdomain_search.write_nearest_fingerprints if is_dctdomain else None,
            html=html,
            shard=parse_shard(shard),
            slurm=parse_slurm(slurm, jobs, sbatch, merge_sbatch),
            force=force,
        )


def _validate_maxlen(maxlen: int, database: str) -> None:
    """Queries are embedded with the database's window, so `maxlen` can only confirm it."""
    window = read_manifest(Path(database)).config.method.window
    if maxlen != window:
        raise UsageError(f"--maxlen {maxlen} differs from the window of {database}, {window}")
