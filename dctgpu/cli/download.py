"""The `download` command."""

import shlex
import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from dctgpu.cli import options
from dctgpu.cli.parsing import parse_device, parse_slurm, reject_options
from dctgpu.cli.progress import format_bytes, show_progress
from dctgpu.core.config import Runtime
from dctgpu.core.errors import UsageError
from dctgpu.references.catalog import Reference, find_reference, list_references

if TYPE_CHECKING:
    from dctgpu.commands.download import DownloadPlan

_SECONDS_PER_UNIT = {"days": 86_400, "hours": 3600, "minutes": 60}


def download(
    name: Annotated[
        str | None, Argument(help="Such as cath or swissprot. Without it, all are listed.")
    ] = None,
    output: Annotated[
        str | None, Option("-o", "--output", help="The database. Default: NAME.dctdb.")
    ] = None,
    source: Annotated[
        str | None,
        Option("--from", metavar="DIRECTORY", help="Build from copies of the files; fetch none."),
    ] = None,
    destination: Annotated[
        str | None,
        Option("--to", metavar="DIRECTORY", help="Only fetch the files and the model, for --from."),
    ] = None,
    mirror: Annotated[
        str | None,
        Option(metavar="URL", help="Fetch from this directory, instead of from the publisher."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="State the sizes and the expected time, and stop.")
    ] = False,
    index: Annotated[bool, Option("--index", help="Also build the index.")] = False,
    restart: Annotated[
        bool, Option("--restart", help="Drop what an unfinished build has stored.")
    ] = False,
    quiet: options.Quiet = False,
    device: options.Device = "auto",
    gpu: options.GpuCount = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    batch_tokens: options.BatchTokens = None,
    chunk_residues: Annotated[
        int | None, options.create_hardware_option(help="As in build-db.")
    ] = None,
    slurm: options.UseSlurm = False,
    jobs: options.Jobs = 0,
    sbatch: options.Sbatch = None,
    merge_sbatch: options.MergeSbatch = None,
    model: options.Model = None,
) -> None:
    """Fetch a public reference, and build its database with labels and names.

    Example: dctgpu download cath
    """
    if name is None:
        if output or source or destination or mirror:
            raise UsageError("name the reference, as in `dctgpu download cath`")
        _print_references()
        return
    reference = find_reference(name)
    slurm_settings = parse_slurm(slurm, jobs, sbatch, merge_sbatch)
    if destination is not None:
        reject_options("--to", output=output, index=index, restart=restart, slurm=slurm)
        reject_options("--to", **{"from": source})
        if dry_run or not quiet:
            _print_sizes(reference, transfers=True)
        if not dry_run:
            _download_files(reference, destination, mirror, model, quiet)
        return

    from dctgpu.commands.download import download

    runtime = Runtime(
        device=parse_device(device, gpu),
        precision=precision,
        threads=threads,
        model=model,
        batch_tokens=batch_tokens,
    )
    with show_progress(quiet) as progress:
        report = download(
            name,
            output,
            source=source,
            mirror=mirror,
            runtime=runtime,
            slurm=slurm_settings,
            chunk_residues=chunk_residues,
            index=index and not dry_run,
            restart=restart,
            on_plan=partial(_print_plan, dry_run) if dry_run or not quiet else None,
            progress=progress,
        )
    if not quiet:
        print(report, file=sys.stderr)


def _download_files(
    reference: Reference, directory: str, mirror: str | None, model: str | None, quiet: bool
) -> None:
    from dctgpu.commands.download import download_files

    with show_progress(quiet) as progress:
        files = download_files(
            reference.name, directory, mirror=mirror, model=model, progress=progress
        )
    if not quiet:
        model_option = ["--model", model] if model else []
        command = shlex.join(
            ["dctgpu", "download", reference.name, "--from", directory, *model_option]
        )
        print(f"Release {files.release} is complete. Build it with: {command}", file=sys.stderr)


def _print_references() -> None:
    row_format = "{:<11}{:<12}{:<9}{:>11}{:>10}{:>10}  {}"
    print(
        row_format.format(
            "name", "reference", "release", "proteins", "files", "database", "licence"
        )
    )
    for reference in list_references():
        row = row_format.format(
            reference.name,
            reference.title,
            reference.release or "current",
            f"{reference.protein_count:,}",
            format_bytes(reference.download_bytes),
            format_bytes(reference.database_bytes),
            reference.licence,
        )
        print(row)
    print(
        "Sizes are approximate. `dctgpu download NAME --dry-run` estimates the time.",
        file=sys.stderr,
    )


def _print_sizes(reference: Reference, transfers: bool) -> None:
    release = f" {reference.release}" if reference.release else ""
    transfer = f"{format_bytes(reference.download_bytes)} to fetch, " if transfers else ""
    print(
        f"{reference.title}{release} ({reference.licence}; {reference.citation})\n"
        f"About {reference.protein_count:,} proteins: {transfer}"
        f"a database of {format_bytes(reference.database_bytes)}",
        file=sys.stderr,
        flush=True,
    )


def _print_plan(dry_run: bool, plan: "DownloadPlan") -> None:
    _print_sizes(plan.reference, plan.transfers)
    if plan.seconds is None:
        timing = "The time depends on the nodes; --dry-run without --slurm measures it on one"
    else:
        timing = f"Building takes about {_format_duration(plan.seconds)} on {plan.device}"
    transfer_bytes = plan.reference.download_bytes if plan.transfers else 0
    is_short = plan.free_bytes < transfer_bytes + plan.reference.database_bytes
    disk = f"{format_bytes(plan.free_bytes)} of disk are free"
    shortage = ", which is less than the whole job needs" if is_short else ""
    print(f"{timing}. {disk}{shortage}.", file=sys.stderr, flush=True)
    if dry_run:
        raise Exit


def _format_duration(seconds: float) -> str:
    """Use the largest unit of which there are at least two."""
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
