"""The `domains` command."""

from typing import Annotated, Literal

from typer import Argument, Option

from dctgpu.cli import options
from dctgpu.cli.parsing import list_model_files
from dctgpu.cli.progress import show_progress
from dctgpu.core.config import Runtime
from dctgpu.formats.suffixes import resolve_format


def domains(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...",
            help="FASTA files, PDB and mmCIF files, directories of either, or a database.",
        ),
    ],
    published: options.RawDomains = False,
    predicted: options.Predicted = None,
    format: Annotated[
        Literal["tsv", "gff3", "chopping", "fasta"] | None,
        Option(help="chopping is Chainsaw's. Default: by the suffix of -o, else tsv."),
    ] = None,
    output: options.Output = None,
    html: options.Html = None,
    force: options.Force = False,
    unfinished: options.Unfinished = False,
    quiet: options.Quiet = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    model: options.Model = None,
    head: Annotated[
        str | None, Option(help="For FASTA: a head from train. Default: the bundled one, for t30.")
    ] = None,
) -> None:
    """List each protein's domains, from its sequence or its structure.

    Example: dctgpu domains proteins.fa --format gff3
    """
    from dctgpu.commands.domains import stream_domains
    from dctgpu.commands.save import save
    from dctgpu.commands.side_outputs import check_outputs
    from dctgpu.formats.directories import expand_directories

    output_format = resolve_format(output, format, ("tsv", "parquet", "gff3", "chopping", "fasta"))
    input_files = [*expand_directories(inputs), head, *list_model_files(model)]
    check_outputs(output, force, input_files, html=html)
    with show_progress(quiet, prints_rows=output is None) as progress:
        rows = stream_domains(
            inputs,
            published=published,
            predicted=predicted,
            sequences=output_format == "fasta",
            head=head,
            unfinished=unfinished,
            runtime=Runtime(device=device, precision=precision, threads=threads, model=model),
            progress=progress,
        )
        save(rows, output, format=output_format, html=html, force=force)
