"""The `build-db` command."""

import json
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dctgpu import __version__
from dctgpu.cli import options
from dctgpu.cli.parsing import (
    list_model_files,
    parse_device,
    parse_method,
    parse_shard,
    parse_slurm,
    reject_options,
)
from dctgpu.cli.progress import show_progress
from dctgpu.core.config import Runtime
from dctgpu.core.errors import UsageError
from dctgpu.formats.output import check_output, open_compressed_output

if TYPE_CHECKING:
    from dctgpu.commands.build_report import BuildReport


def build_db(
    fasta: Annotated[
        list[str] | None,
        Argument(
            metavar="INPUT...",
            help="FASTA, PDB or mmCIF files, or directories of them; - for standard input. "
            "Or a database, to label it or to compute it again.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        Option(
            "-o",
            "--output",
            "--dbfile",
            help="The database. Default: NAME.dctdb for NAME.fa, in the current directory.",
        ),
    ] = None,
    fafile: Annotated[str | None, Option(hidden=True)] = None,  # DCTdomain's flag
    labels: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Store labels: a table of id and label, with names in a column headed `name`.",
        ),
    ] = None,
    metadata: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE",
            help="Store a name, release, licence, source or citation. May be repeated.",
        ),
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Let a new sequence take over a stored protein's id.")
    ] = False,
    index: Annotated[
        bool, Option("--index", help="Also build the index, from device memory.")
    ] = False,
    report: Annotated[str | None, Option(metavar="FILE", help="Write a JSON summary.")] = None,
    force: Annotated[
        bool,
        Option("--force", help="Let --report replace a file that is not an unmodified result."),
    ] = False,
    # DCTdomain's switches for files that are not written by default anyway.
    noindex: Annotated[bool, Option("--noindex", hidden=True)] = False,
    nonpz: Annotated[bool, Option("--nonpz", hidden=True)] = False,
    nodom: Annotated[bool, Option("--nodom", hidden=True)] = False,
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
        int | None,
        options.create_hardware_option(
            help="Residues per chunk, the unit that is committed and resumed. Default: by the device."
        ),
    ] = None,
    shard: options.Shard = "1/1",
    slurm: options.UseSlurm = False,
    jobs: options.Jobs = 0,
    sbatch: options.Sbatch = None,
    merge_sbatch: options.MergeSbatch = None,
    model: options.Model = None,
    head: Annotated[
        str | None,
        options.create_method_option(
            help="A structure head from train, or none. Default: the bundled one, for t30.",
        ),
    ] = None,
    layers: options.Layers = None,
    window: options.Window = None,
    contacts_per_residue: options.ContactsPerResidue = None,
    single_cut: options.SingleCut = None,
    double_cut: options.DoubleCut = None,
) -> None:
    """Build, resume or extend a database of domains and their vectors.

    Example: dctgpu build-db uniref50.fa.gz
    """
    from dctgpu.commands.build import build_db
    from dctgpu.commands.build_on_slurm import build_db_on_slurm

    method = parse_method(
        layers,
        window=window,
        contacts_per_residue=contacts_per_residue,
        single_cut=single_cut,
        double_cut=double_cut,
    )
    runtime = Runtime(
        device=parse_device(device, gpu),
        precision=precision,
        threads=threads,
        model=model,
        batch_tokens=batch_tokens,
    )
    inputs = list(fasta or ())
    if fafile:
        inputs.append(fafile)
    if not inputs and output and (labels or metadata):
        inputs.append(output)
    if not inputs:
        raise UsageError("no input file was given")
    if labels == "-" and "-" in inputs:
        raise UsageError("the input and --labels cannot both be standard input")
    build_options: dict[str, Any] = {
        "labels": labels,
        "metadata": _parse_metadata(metadata) if metadata else None,
        "method": method,
        "head": head,
        "runtime": runtime,
        "chunk_residues": chunk_residues,
        "restart": restart,
    }
    if index:
        reject_options("--index", noindex=noindex)
    if force and not report:
        raise UsageError("--force applies only to --report; --restart drops an unfinished build")
    check_output(report, force, [*inputs, labels, head, *list_model_files(model)])
    if slurm_settings := parse_slurm(slurm, jobs, sbatch, merge_sbatch):
        reject_options("--slurm", replace=replace)
        if index or shard != "1/1":
            raise UsageError(
                "--slurm takes neither --shard nor --index; run `dctgpu index` afterwards"
            )
        result = build_db_on_slurm(inputs, output, slurm_settings, **build_options)
    else:
        with show_progress(quiet) as progress:
            result = build_db(
                inputs,
                output,
                shard=parse_shard(shard),
                index=index,
                replace=replace,
                progress=progress,
                **build_options,
            )
    if report:
        _write_report(result, report, force)
    if not quiet:
        print(result, file=sys.stderr)


def _parse_metadata(assignments: list[str]) -> dict[str, str]:
    metadata = {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise UsageError(f"--metadata takes KEY=VALUE, not {assignment!r}")
        metadata[key.strip()] = value
    return metadata


def _write_report(result: "BuildReport", path: str, force: bool) -> None:
    from dctgpu.commands.info import info

    with open_compressed_output(path, force) as file:
        summary = {"dctgpu": __version__, **asdict(result), "database": info(result.path)}
        file.write(json.dumps(summary, default=str, indent=1).encode() + b"\n")
