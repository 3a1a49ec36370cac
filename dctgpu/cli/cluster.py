"""The `cluster` command."""

from typing import Annotated, Literal

from typer import Argument, Option

from dctgpu.cli import options
from dctgpu.cli.parsing import list_model_files, parse_shard, parse_slurm
from dctgpu.cli.progress import show_progress
from dctgpu.core.config import Runtime
from dctgpu.core.errors import UsageError
from dctgpu.formats.output import check_output, is_stream
from dctgpu.formats.suffixes import resolve_format


def cluster(
    proteins: Annotated[
        str,
        Argument(
            metavar="INPUT", help="A database, a FASTA, PDB or mmCIF file, or a directory of them."
        ),
    ],
    level: Annotated[
        Literal["family", "superfamily", "fold"],
        Option(help="How remote the members of a cluster may be."),
    ] = "superfamily",
    domains: Annotated[
        bool, Option("--domains", help="Cluster domains, as ID_1, ID_2..., not whole proteins.")
    ] = False,
    update: Annotated[
        str | None,
        Option(
            metavar="TABLE",
            help="An earlier result for part of INPUT. Its clusters stay, and new proteins join.",
        ),
    ] = None,
    representatives: Annotated[
        str | None,
        Option(metavar="PATH", help="Also write the representatives: NAME.fa or NAME.dctdb."),
    ] = None,
    output: options.Output = None,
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
    """Group homologous proteins or domains: one row for each member, with its representative.

    Example: dctgpu cluster proteins.dctdb -o clusters.tsv --representatives representatives.fa
    """
    from dctgpu.commands.cluster import stream_cluster
    from dctgpu.commands.save import save
    from dctgpu.database.reader import Database
    from dctgpu.execution.inputs import open_targets
    from dctgpu.execution.resumable_save import get_resume_directory
    from dctgpu.execution.stream_inputs import list_input_files

    output_format = resolve_format(output, None, ("tsv", "parquet"))
    check_output(output, force, [*list_input_files(proteins, update), *list_model_files(model)])
    job_shard = parse_shard(shard)
    job_slurm = parse_slurm(slurm, jobs, sbatch, merge_sbatch)
    source = open_targets(proteins, unfinished, "proteins")
    if (job_slurm or job_shard.count > 1) and not isinstance(source, Database):
        raise UsageError(f"--shard and --slurm need a database; run build-db on {proteins} first")
    is_resumable = output is not None and not is_stream(output)
    with show_progress(quiet, prints_rows=output is None) as progress:
        rows = stream_cluster(
            source if isinstance(source, Database) else proteins,
            level=level,
            domains=domains,
            update=update,
            representatives=representatives,
            force=force,
            work_directory=get_resume_directory(output) if output and is_resumable else None,
            runtime=Runtime(device=device, precision=precision, threads=threads, model=model),
            progress=progress,
        )
        save(rows, output, format=output_format, shard=job_shard, slurm=job_slurm, force=force)
