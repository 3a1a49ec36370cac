"""The `subset` command."""

from typing import Annotated

from typer import Option

from dctgpu.cli import options
from dctgpu.cli.databases import NewDatabase, print_summary


def subset(
    database: options.Database,
    output: NewDatabase,
    ids: Annotated[
        str | None,
        Option(metavar="FILE", help="Keep only the ids or accessions in its first column."),
    ] = None,
    exclude: Annotated[
        str | None, Option(metavar="FILE", help="Omit the ids or accessions in its first column.")
    ] = None,
    taxon: Annotated[
        list[str] | None, Option(metavar="TAXA", help="Keep only these taxa, separated by commas.")
    ] = None,
    exclude_taxon: Annotated[
        list[str] | None, Option(metavar="TAXA", help="Omit these taxa.")
    ] = None,
    taxdump: Annotated[
        str | None,
        Option(metavar="PATH", help="NCBI's taxdump, with which a taxon is its whole clade."),
    ] = None,
    min_length: Annotated[int | None, Option(help="The minimum residue count.")] = None,
    max_length: Annotated[int | None, Option(help="The maximum residue count.")] = None,
    unfinished: options.Unfinished = False,
) -> None:
    """Copy the proteins that pass all filters to a new database. Needs no model.

    Example: dctgpu subset swissprot.dctdb --taxon 9606 -o human.dctdb
    """
    from dctgpu.commands.subset import subset

    subset(
        database,
        output,
        ids=ids,
        exclude=exclude,
        taxon=taxon,
        exclude_taxon=exclude_taxon,
        taxdump=taxdump,
        min_length=min_length,
        max_length=max_length,
        unfinished=unfinished,
    )
    print_summary(output)
