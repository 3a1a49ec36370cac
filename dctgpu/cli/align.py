"""The `align` command."""

from typing import Annotated, Literal

from typer import Argument, Option

from dctgpu.cli import options
from dctgpu.cli.parsing import list_model_files
from dctgpu.cli.progress import show_progress
from dctgpu.core.config import Runtime
from dctgpu.formats.output import check_output
from dctgpu.formats.suffixes import resolve_format


def align(
    fasta: Annotated[
        str, Argument(help="The queries: FASTA, PDB or mmCIF, a directory of those, or a database.")
    ],
    other: Annotated[str | None, Argument(help="The targets. Default: the queries.")] = None,
    pairs: Annotated[
        str | None,
        Option(
            "--pairs",
            "--pair",
            help="A file with two ids or accessions per line. Default: every pair.",
        ),
    ] = None,
    local: options.Local = False,
    format: Annotated[
        Literal["tsv", "fasta", "blocks"] | None,
        Option(help="blocks is human-readable. Default: by the suffix of -o, else tsv."),
    ] = None,
    output: options.Output = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    model: options.Model = None,
    aligner: options.Aligner = None,
) -> None:
    """Align proteins as their structures would align, with a confidence for each column.

    Example: dctgpu align query.fa target.fa --format blocks
    """
    from dctgpu.commands.align import stream_align
    from dctgpu.commands.save import save

    output_format = resolve_format(output, format, ("tsv", "parquet", "fasta", "blocks"))
    check_output(output, force, [fasta, other, pairs, aligner, *list_model_files(model)])
    runtime = Runtime(device=device, precision=precision, threads=threads, model=model)
    with show_progress(quiet, prints_rows=output is None) as progress:
        rows = stream_align(
            fasta,
            other,
            pairs=pairs,
            local=local,
            aligner=aligner,
            runtime=runtime,
            progress=progress,
        )
        save(rows, output, format=output_format, force=force)
