"""`download`: fetches a public reference, and builds its database with labels and metadata."""

import logging
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from dctgpu.commands.build import build_db
from dctgpu.commands.build_on_slurm import build_db_on_slurm
from dctgpu.commands.build_report import BuildReport
from dctgpu.commands.index import index as index_database
from dctgpu.core.config import Runtime
from dctgpu.core.errors import DatabaseError, UsageError
from dctgpu.database.labels import store_labels
from dctgpu.database.manifest import Manifest, read_manifest
from dctgpu.database.writer import inspect_destination
from dctgpu.execution.build_rate import measure_build_rate
from dctgpu.execution.devices import select_first_device
from dctgpu.execution.model_spec import create_embedding_config
from dctgpu.execution.progress import ProgressCallback, TransferTracker
from dctgpu.execution.slurm import Slurm
from dctgpu.execution.staged_reference import StagedReference
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.output import check_outside_database, lock_output
from dctgpu.formats.text import PathLike
from dctgpu.references.catalog import Reference, find_reference
from dctgpu.references.conversion import convert_files
from dctgpu.references.files import LocalFiles, fetch_files, locate_files, verify_copies
from dctgpu.retrieval.ivf import load_faiss

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DownloadPlan:
    """What `download` is about to do.

    Attributes:
        reference: Has the licence, and the approximate counts and sizes.
        transfers: Whether files are to be fetched from a server.
        free_bytes: On the file system of the output.
        seconds: The estimated time of the remaining build; None on Slurm.
        device: What that time was measured on; None on Slurm.
    """

    reference: Reference
    transfers: bool
    free_bytes: int
    seconds: float | None
    device: str | None


@validate_argument_types
def download(
    name: str,
    output: PathLike | None = None,
    *,
    source: PathLike | None = None,
    mirror: str | None = None,
    runtime: Runtime = Runtime(),
    slurm: Slurm | None = None,
    chunk_residues: int | None = None,
    index: bool = False,
    restart: bool = False,
    on_plan: Callable[[DownloadPlan], object] | None = None,
    progress: ProgressCallback | None = None,
) -> BuildReport:
    """Fetch and verify a reference's files, and build its database. A rerun resumes.

    The work is in `OUTPUT.download` until it is complete. A finished database is left as it is.

    Args:
        name: From `list_references`, such as `cath`.
        output: The database; by default `NAME.dctdb`.
        source: A directory of copies of the publisher's files, which is only read. Nothing is fetched.
        mirror: The address of a directory that has the files, instead of the publisher's.
        runtime: The model, the devices and the precision.
        slurm: Build in shards on a Slurm cluster.
        chunk_residues: As in `build_db`.
        index: Also build the index.
        restart: Drop what an unfinished build has stored. The fetched files are kept.
        on_plan: Called once with the sizes and the expected time, before any file is written.
        progress: Called with a `Progress` during each transfer, and then during the build.
    """
    start_time = time.monotonic()
    reference = find_reference(name)
    path = Path(f"{reference.name}.dctdb" if output is None else output)
    _validate_options(source, mirror, slurm, index)
    if manifest := _inspect_output(path, reference, runtime):
        if index:
            index_database(path, runtime=select_first_device(runtime))
        return _create_report(path, manifest, start_time)
    copies = None if source is None else locate_files(reference, Path(source))
    staged = StagedReference(reference, path)
    if on_plan:
        on_plan(_create_plan(reference, staged, copies is None, runtime, slurm, restart))
    staged.directory.parent.mkdir(parents=True, exist_ok=True)
    with lock_output(path, "download"), ExitStack() as stack:
        stack.callback(staged.remove_empty_directories)
        staged.directory.mkdir(exist_ok=True)
        if copies is None:
            files = _fetch_files(reference, staged.files_directory, mirror, progress)
        else:
            files = verify_copies(reference, copies)
        build_input = convert_files(reference, files, staged.fasta_path)
        staged.register_files(files, restart)
        if not slurm:
            report = build_db(
                build_input.fasta,
                staged.database_path,
                runtime=runtime,
                chunk_residues=chunk_residues,
                index=index,
                progress=progress,
            )
        elif staged.is_built():  # by jobs that finished while no command was waiting
            report = _create_report(path, read_manifest(staged.database_path), start_time)
        elif staged.read_manifest():
            raise DatabaseError(
                f"{path}: its build began without --slurm; resume it that way, or pass --restart"
            )
        else:
            report = build_db_on_slurm(
                build_input.fasta,
                staged.database_path,
                slurm,
                runtime=runtime,
                chunk_residues=chunk_residues,
                restart=restart,
            )
        labels = build_input.labels or None
        store_labels(staged.database_path, labels, build_input.names, build_input.metadata)
        staged.commit(copies or ())
    labelled_count = read_manifest(path).labelled_count
    return replace(
        report, path=path, labelled=labelled_count, seconds=time.monotonic() - start_time
    )


@validate_argument_types
def download_files(
    name: str,
    directory: PathLike,
    *,
    mirror: str | None = None,
    model: str | None = None,
    progress: ProgressCallback | None = None,
) -> LocalFiles:
    """Fetch and verify a reference's files without building, and return their paths and release.

    The language model is cached too, so that `download(source=directory)` needs no network.

    Args:
        name: As in `download`.
        directory: The files go to its subdirectory `NAME`. Complete ones are verified and kept.
        mirror: As in `download`.
        model: As in `Runtime`.
        progress: Called with a `Progress` during each transfer.
    """
    reference = find_reference(name)
    _validate_mirror(mirror)
    files = _fetch_files(reference, Path(directory) / reference.name, mirror, progress)
    create_embedding_config(None, Runtime(model=model))
    return files


def _validate_options(
    source: PathLike | None, mirror: str | None, slurm: Slurm | None, index: bool
) -> None:
    if source is not None and mirror:
        raise UsageError("--mirror cannot be used with --from")
    if source is not None and "://" in str(source):
        raise UsageError("--from takes a directory; pass an address to --mirror")
    _validate_mirror(mirror)
    if index and slurm:
        raise UsageError("--slurm does not take --index; run `dctgpu index` afterwards")
    if index:
        load_faiss()


def _validate_mirror(mirror: str | None) -> None:
    if mirror and not mirror.lower().startswith(("http://", "https://")):
        raise UsageError(
            f"--mirror takes an http or https address, not {mirror!r}; pass a directory to --from"
        )


def _inspect_output(path: Path, reference: Reference, runtime: Runtime) -> Manifest | None:
    """Return the manifest if `path` holds `reference` already, and raise if it holds anything else."""
    manifest = inspect_destination(path)
    if manifest and manifest.metadata.get("name") == reference.title:
        config = manifest.config
        if runtime.model and create_embedding_config(None, runtime).weights != config.weights:
            raise DatabaseError(
                f"{path}: has the model {config.model}; name another output with -o"
            )
        log.warning(
            "%s already holds %s, release %s, by %s; for another, name another output with -o",
            path,
            reference.title,
            manifest.metadata.get("release"),
            config.model,
        )
        return manifest
    if path.exists() and any(path.iterdir()):
        raise DatabaseError(
            f"{path}: exists, and is not a download of {reference.title}; name another output with -o"
        )
    return None


def _create_plan(
    reference: Reference,
    staged: StagedReference,
    transfers: bool,
    runtime: Runtime,
    slurm: Slurm | None,
    restart: bool,
) -> DownloadPlan:
    existing_parent = next(parent for parent in staged.directory.parents if parent.exists())
    free_bytes = shutil.disk_usage(existing_parent).free
    if slurm:
        return DownloadPlan(reference, transfers, free_bytes, None, None)
    residue_count = reference.residue_count
    if not restart and (manifest := staged.read_manifest()):
        runtime = replace(runtime, model=runtime.model or manifest.config.model)
        residue_count = max(residue_count - manifest.residue_count, 0)
    rate, device = measure_build_rate(runtime, reference.residue_count // reference.protein_count)
    return DownloadPlan(reference, transfers, free_bytes, residue_count / rate, device)


def _fetch_files(
    reference: Reference, directory: Path, mirror: str | None, progress: ProgressCallback | None
) -> LocalFiles:
    check_outside_database(directory)
    directory.mkdir(parents=True, exist_ok=True)
    with lock_output(directory, "transfer"):
        return fetch_files(reference, directory, mirror, TransferTracker(progress).report_bytes)


def _create_report(path: Path, manifest: Manifest, start_time: float) -> BuildReport:
    """Return the report of a run that has computed nothing."""
    report = BuildReport.from_manifest(path, manifest, start_time)
    return replace(report, repeated=None, renamed=None, skipped=manifest.skipped_count)
