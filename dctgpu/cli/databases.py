"""Commands that convert, merge, index and describe databases."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from dctgpu.cli import options
from dctgpu.core.config import DCTDOMAIN_CONFIG, Runtime

NewDatabase = Annotated[str, Option("-o", "--output", "--dbfile", help="The new database.")]


def print_summary(database: str) -> None:
    """Print a new database's counts to standard error."""
    from dctgpu.commands.build_report import format_counts
    from dctgpu.database.manifest import read_manifest

    manifest = read_manifest(Path(database))
    counts = format_counts(manifest.protein_count, manifest.domain_count, manifest.labelled_count)
    print(f"{database}: {counts}", file=sys.stderr)


def index(
    database: options.Database,
    rank: options.Rank = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Build the index of vectors and sequences, or update it. Searches then use it.

    Example: dctgpu index uniref50.dctdb
    """
    from dctgpu.commands.index import index

    index(database, rank=rank, runtime=Runtime(device=device, threads=threads))


def merge(databases: Annotated[list[str], Argument(metavar="DB...")], output: NewDatabase) -> None:
    """Merge shards or databases into a new one, and compact small chunks.

    Example: dctgpu merge uniref50.*of8.dctdb -o uniref50.dctdb
    """
    from dctgpu.commands.merge import merge

    merge(databases, output)
    print_summary(output)


def import_db(
    file: Annotated[str, Argument(help="A -dct.npz or SQLite file of DCTdomain.")],
    output: NewDatabase,
    window: Annotated[
        int, Option("--window", "--maxlen", help="The --maxlen that made the file.")
    ] = DCTDOMAIN_CONFIG.method.window,
) -> None:
    """Make a database from a file of the published DCTdomain program. Needs no model.

    Example: dctgpu import proteins-dct.npz -o proteins.dctdb
    """
    from dctgpu.commands.export import import_db

    import_db(file, output, window=window)
    print_summary(output)


def export(
    database: options.Database,
    format: Annotated[
        Literal["fasta", "npz", "dom", "db", "index"] | None,
        Option(help="FASTA, or one of DCTdomain's files. Default: by the suffix of -o."),
    ] = None,
    output: options.Output = None,
    force: options.Force = False,
    unfinished: options.Unfinished = False,
) -> None:
    """Write a database as FASTA, or as a file of the published DCTdomain program.

    Example: dctgpu export proteins.dctdb -o proteins.fa.gz
    """
    from dctgpu.commands.export import export

    export(database, output, format=format, unfinished=unfinished, force=force)


def info(
    database: options.Database,
    verify: Annotated[
        bool, Option("--verify", help="Check every file against its checksum.")
    ] = False,
    skipped: Annotated[
        bool, Option("--skipped", help="List the records that were skipped, with the reasons.")
    ] = False,
) -> None:
    """Show a database's metadata, its counts, and the settings that it was built with."""
    from dctgpu.commands.info import info

    summary = info(database, verify=verify)
    if skipped:
        from dctgpu.database.reader import Database
        from dctgpu.formats.tables import write_tsv

        table = Database(database, unfinished=True).read_skipped()
        write_tsv([table.select(["id", "file", "record", "reason"])], sys.stdout.buffer)
        return
    print("key\tvalue")
    for key, value in summary.items():
        print(f"{key}\t{_format_value(value)}")


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        value = ",".join(map(str, value))
    return "NA" if value in (None, "") else str(value)
