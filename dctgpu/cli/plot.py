"""The `plot` commands."""

from typing import Annotated

from typer import Argument, Option, Typer

from dctgpu.cli import options
from dctgpu.cli.parsing import list_model_files
from dctgpu.core.config import Runtime
from dctgpu.formats.output import check_output

app = Typer(
    no_args_is_help=True, help="Draw contacts and domains, a query's hits, or an alignment."
)

FigureOutput = Annotated[
    str, Option("-o", "--output", help="A file name ending in .png, .svg or .pdf.")
]
ProteinId = Annotated[
    str | None, Option("--id", help="The id or accession of the protein, if the input has several.")
]


@app.command()
def contacts(
    input: Annotated[str, Argument(help="A FASTA, PDB or mmCIF file, a directory, or a database.")],
    output: FigureOutput,
    id: ProteinId = None,
    published: options.RawDomains = False,
    predicted: options.Predicted = None,
    force: options.Force = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    model: options.Model = None,
) -> None:
    """A protein's contact map, with its domains drawn on it.

    Example: dctgpu plot contacts protein.fa -o contacts.png
    """
    from dctgpu.commands.plot import plot_contacts

    check_output(output, force, [input, *list_model_files(model)])
    runtime = Runtime(device=device, precision=precision, threads=threads, model=model)
    plot_contacts(
        input, output, id=id, published=published, predicted=predicted, force=force, runtime=runtime
    )


@app.command()
def hits(
    query: options.Query,
    database: Annotated[
        str, Argument(metavar="TARGET", help="A database, or any input of build-db.")
    ],
    output: FigureOutput,
    id: ProteinId = None,
    k: Annotated[
        int | None,
        Option("-k", help="The hits to draw. Default: the best of each domain, and at least 6."),
    ] = None,
    rank: options.Rank = None,
    evalue: options.Evalue = 1,
    force: options.Force = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    model: options.Model = None,
) -> None:
    """A query's hits as domain diagrams, with matching domains connected.

    Example: dctgpu plot hits query.fa proteome.dctdb -o hits.svg
    """
    from dctgpu.commands.plot import plot_hits

    check_output(output, force, [query, database, *list_model_files(model)])
    runtime = Runtime(device=device, precision=precision, threads=threads, model=model)
    plot_hits(
        query, database, output, id=id, k=k, rank=rank, evalue=evalue, force=force, runtime=runtime
    )


@app.command()
def alignment(
    fasta: Annotated[str, Argument(help="The query, or both proteins.")],
    output: FigureOutput,
    other: Annotated[str | None, Argument(help="The target. Default: the same file.")] = None,
    query: Annotated[str | None, Option(help="Its id or accession, if there are several.")] = None,
    target: Annotated[str | None, Option(help="Its id or accession, if there are several.")] = None,
    local: options.Local = False,
    force: options.Force = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    model: options.Model = None,
    aligner: options.Aligner = None,
) -> None:
    """The probability that each pair of residues of two proteins is aligned.

    Example: dctgpu plot alignment query.fa target.fa -o alignment.pdf
    """
    from dctgpu.commands.plot import plot_alignment

    check_output(output, force, [fasta, other, aligner, *list_model_files(model)])
    plot_alignment(
        fasta,
        other,
        output,
        query=query,
        target=target,
        local=local,
        aligner=aligner,
        force=force,
        runtime=Runtime(device=device, precision=precision, threads=threads, model=model),
    )
