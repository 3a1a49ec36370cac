"""The `compare` command."""

from typing import Annotated, Literal

from typer import Argument, Option

from dctgpu.cli import options
from dctgpu.cli.parsing import list_model_files, validate_dctdomain_options
from dctgpu.cli.progress import show_progress
from dctgpu.core.config import Runtime
from dctgpu.formats.output import check_output
from dctgpu.formats.suffixes import resolve_format


def compare(
    database: Annotated[
        str,
        Argument(
            metavar="INPUT", help="A database; or FASTA, PDB or mmCIF, or a directory of those."
        ),
    ],
    pairs: Annotated[
        str | None, Option("--pairs", "--pair", help="A file with two ids or accessions per line.")
    ] = None,
    rank: options.Rank = None,
    columns: options.Columns = None,
    format: Annotated[
        Literal["tsv", "dctdomain"] | None,
        Option(help="dctdomain is that of DCTdomain. Default: by the suffix of -o, else tsv."),
    ] = None,
    output: options.Output = None,
    force: options.Force = False,
    unfinished: options.Unfinished = False,
    quiet: options.Quiet = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    model: options.Model = None,
) -> None:
    """Score listed pairs of proteins, or all against all.

    Example: dctgpu compare proteins.dctdb --pairs pairs.txt
    """
    from dctgpu.commands.compare import stream_compare
    from dctgpu.commands.dctdomain_search import DCTDOMAIN_PAIR_COLUMNS, write_pair_scores
    from dctgpu.commands.save import save

    output_format = resolve_format(output, format, ("tsv", "parquet", "dctdomain"))
    is_dctdomain = output_format == "dctdomain"
    if is_dctdomain:
        validate_dctdomain_options(rank, columns)
    check_output(output, force, [database, pairs, *list_model_files(model)])
    with show_progress(quiet, prints_rows=output is None) as progress:
        rows = stream_compare(
            database,
            pairs,
            rank="dct" if is_dctdomain else rank,
            columns=DCTDOMAIN_PAIR_COLUMNS if is_dctdomain else columns,
            unfinished=unfinished,
            runtime=Runtime(device=device, precision=precision, threads=threads, model=model),
            progress=progress,
        )
        save(
            rows,
            output,
            format=None if is_dctdomain else output_format,
            write=write_pair_scores if is_dctdomain else None,
            force=force,
        )
