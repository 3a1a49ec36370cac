"""The `annotate` command."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from dctgpu.cli import options
from dctgpu.cli.parsing import (
    list_model_files,
    parse_shard,
    parse_slurm,
    reject_options,
)
from dctgpu.cli.progress import show_progress
from dctgpu.core.config import Runtime
from dctgpu.formats.suffixes import resolve_format


def annotate(
    query: options.Query,
    database: options.Database,
    labels: Annotated[
        str | None,
        Option(help="A table of reference ids and labels, in place of the stored ones."),
    ] = None,
    evalue: options.Evalue = 0.01,
    columns: Annotated[
        str | None,
        Option(help="The output columns, with commas; +a,b adds to the default ones."),
    ] = None,
    align: Annotated[
        bool,
        Option("--align", help="Realign each domain's five best hits by structure."),
    ] = False,
    aligner: options.Aligner = None,
    published: Annotated[
        bool, Option("--published", help="Label RecCut's domains, with fewer columns.")
    ] = False,
    rank: options.Rank = None,
    engine: options.SearchBackend = "auto",
    format: Annotated[
        Literal["tsv", "gff3"] | None, Option(help="Default: by the suffix of -o, else tsv.")
    ] = None,
    output: options.Output = None,
    architectures: Annotated[
        Path | None, Option(help="Also write this table, with each protein's domain architecture.")
    ] = None,
    html: options.Html = None,
    force: options.Force = False,
    unfinished: options.Unfinished = False,
    quiet: options.Quiet = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    shard: options.Shard = "1/1",
    slurm: options.UseSlurm = False,
    jobs: options.Jobs = 0,
    sbatch: options.Sbatch = None,
    merge_sbatch: options.MergeSbatch = None,
    model: options.Model = None,
) -> None:
    """Label each domain by its best significant reference, with a probability.

    Example: dctgpu annotate proteome.fa cath.dctdb -o domains.tsv --html report.html
    """
    from dctgpu.commands.annotate import stream_annotate
    from dctgpu.commands.save import save
    from dctgpu.commands.side_outputs import check_outputs

    output_format = resolve_format(output, format, ("tsv", "parquet", "gff3"))
    if published:
        reject_options("--published", html=html, architectures=architectures)
    inputs = [query, labels, aligner, *list_model_files(model)]
    check_outputs(output, force, inputs, html=html, architectures=architectures)
    with show_progress(quiet, prints_rows=output is None) as progress:
        rows = stream_annotate(
            query,
            database,
            labels=labels,
            evalue=evalue,
            columns=columns,
            align=align,
            aligner=aligner,
            published=published,
            rank=rank,
            engine=engine,
            unfinished=unfinished,
            runtime=Runtime(device=device, precision=precision, threads=threads, model=model),
            progress=progress,
        )
        save(
            rows,
            output,
            format=output_format,
            html=html,
            architectures=architectures,
            shard=parse_shard(shard),
            slurm=parse_slurm(slurm, jobs, sbatch, merge_sbatch),
            force=force,
        )
