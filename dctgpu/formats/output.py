"""Writes output files atomically, one writer at a time, and never over a user's data."""

import glob
import hashlib
import os
import re
import secrets
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from dctgpu.core.errors import DctgpuError, UsageError, name_storage_errors
from dctgpu.core.iterators import map_prefetched
from dctgpu.formats.locks import hold_lock
from dctgpu.formats.stamps import has_valid_stamp, write_stamp
from dctgpu.formats.suffixes import infer_compression
from dctgpu.formats.text import PathLike

Inputs = Iterable[PathLike | None]  # None stands for an option that was not given

DATABASE_LOCK_FILE = "dctgpu.lock"
MAX_STEM_BYTES = 150  # of the 255 in a file name; the rest is for suffixes
DIRECTORY_WRITE_THREADS = 16  # each mostly waits for its file to be synced
_TEMPORARY_SUFFIX = "dctgpu-tmp"
_STAMP_SUFFIX = "dctgpu-stamp"


@contextmanager
def replace_file(path: Path) -> Iterator[IO[bytes]]:
    """Write beside `path`, then sync and rename. An existing file's mode and group are kept."""
    _remove_abandoned_temporaries(path.parent, glob.escape(_derive_hidden_path(path, "").name))
    with _write_and_rename(path) as file:
        yield file
    sync_path(path.parent)


@contextmanager
def _write_and_rename(path: Path) -> Iterator[IO[bytes]]:
    temporary = _derive_hidden_path(path, f"{secrets.token_hex(4)}.{_TEMPORARY_SUFFIX}")
    try:
        with name_storage_errors(path), hold_lock(temporary):
            with open(temporary, "wb") as file:
                # Before any content, which may be private; writable, so that it can be locked.
                _copy_permissions(path, temporary, stat.S_IWUSR)
                yield file
                file.flush()
                _copy_permissions(path, temporary)
                os.fsync(file.fileno())
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def sync_path(path: Path) -> None:
    """Flush a file, or a directory's entries, to storage."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with name_storage_errors(path):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def open_output(
    path: PathLike | None, force: bool = False, inputs: Inputs = (), *, stamp: bool = False
) -> Iterator[IO[bytes]]:
    """No path, or `-`, is standard output. With `stamp`, a rerun needs no `force` to replace it."""
    if path is None or path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    check_output(path, force, inputs)
    if is_stream(path):
        with open(path, "ab") as stream:
            yield stream
        return
    target = Path(path).resolve()
    with lock_output(path):
        with replace_file(target) as file:
            yield file
            check_output(path, force)  # a file may have appeared during a long job
        if stamp and _is_writable(target):
            write_stamp(target, _derive_hidden_path(target, _STAMP_SUFFIX))


@contextmanager
def open_compressed_output(path: PathLike | None, force: bool = False) -> Iterator[IO[bytes]]:
    """As `open_output` with `stamp`, and compressed if the suffix implies it."""
    from xopen import xopen

    compression = infer_compression(path)
    with open_output(path, force, stamp=True) as file:
        if compression is None:
            yield file
        else:
            with xopen(file, "wb", format=compression, threads=0) as compressed_file:
                yield compressed_file


def write_output_directory(
    path: Path, files: Iterable[tuple[str, bytes]], force: bool, inputs: Inputs = ()
) -> None:
    """Write each name and content of `files` as `open_output` would. Other files in `path` stay."""
    check_output_directory(path)
    inputs = list(inputs)

    def write_file(named_content: tuple[str, bytes]) -> None:
        name, content = named_content
        path.mkdir(exist_ok=True)  # not earlier, so that a failed job leaves no directory
        target = path / name
        if target.exists():
            check_output(target, force, inputs)
        with _write_and_rename(target) as file:
            file.write(content)
        if _is_writable(target):
            write_stamp(target, _derive_hidden_path(target, _STAMP_SUFFIX))

    with lock_output(path):
        # Once for the directory: listing it for each file would take quadratic time.
        _remove_abandoned_temporaries(path, ".")
        for _ in map_prefetched(write_file, files, DIRECTORY_WRITE_THREADS):
            pass
        path.mkdir(exist_ok=True)
        sync_path(path)


@contextmanager
def lock_output(path: PathLike, scope: str = "write") -> Iterator[None]:
    """Reject a second command with the same output `path`. Each `scope` is a separate lock."""
    lock_path = _derive_hidden_path(Path(path).resolve(), f"dctgpu-{scope}-lock")
    with ExitStack() as stack:
        try:
            stack.enter_context(hold_lock(lock_path))
        except BlockingIOError:
            raise DctgpuError(f"{path}: another process is writing to it") from None
        except OSError as error:  # name the output, not its lock file
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        stack.callback(lock_path.unlink, missing_ok=True)
        yield


def is_stream(path: PathLike) -> bool:
    """Whether `path` is standard output, a pipe or a device, which a rename cannot replace."""
    is_special = os.path.exists(path) and not os.path.isfile(path)
    return is_special or bool(re.match(r"-$|/dev/(stdout|stderr|fd/)", os.fspath(path)))


def check_output(path: PathLike | None, force: bool, inputs: Inputs = ()) -> None:
    """Raise `UsageError` unless `path` may be written. Not even `force` replaces an input."""
    if path is None or path == "-":
        return
    target = Path(path)
    if target.is_dir():
        raise UsageError(f"{path} is a directory; the output must be a file")
    if is_stream(path):
        return
    if not target.absolute().parent.is_dir():
        raise UsageError(f"{path}: its directory does not exist")
    check_outside_database(target)
    if not target.exists():
        return
    if any(_is_same_file(source, target) for source in inputs if source):
        raise UsageError(f"{path} is an input of this command; name another output")
    if force:
        return
    if not _is_writable(target):
        raise UsageError(f"{path} is read-only; --force replaces it")
    sidecar = _derive_hidden_path(target.resolve(), _STAMP_SUFFIX)
    if target.stat().st_size and not has_valid_stamp(target, sidecar):
        raise UsageError(
            f"{path} exists and is not an unmodified result of dctgpu; --force replaces it"
        )


def check_output_directory(path: Path) -> None:
    """Raise `UsageError` unless `path` is a directory outside any database, or can be created."""
    if path.exists() and not path.is_dir():
        raise UsageError(f"{path} is a file; the output must be a directory")
    if not path.absolute().parent.is_dir():
        raise UsageError(f"{path}: its parent directory does not exist")
    check_outside_database(path / "*")


def check_outside_database(path: Path) -> None:
    """Raise `UsageError` if `path` is inside a database, even one that has lost its manifest."""
    for directory in (*Path(os.path.abspath(path)).parents, *path.resolve().parents):
        with suppress(PermissionError):
            has_lock_file = (directory / DATABASE_LOCK_FILE).exists()
            if has_lock_file or any(directory.glob("chunks/*/dct.npy")):
                raise UsageError(
                    f"{path} is inside the database {directory}; name a path outside it"
                )


def _is_same_file(source: PathLike, target: Path) -> bool:
    try:
        return os.path.samestat(os.stat(0 if source == "-" else source), target.stat())
    except OSError:  # the reader reports a missing input
        return False


def _is_writable(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IWUSR)


def _copy_permissions(source: Path, target: Path, extra_mode: int = 0) -> None:
    try:
        status = source.stat()
    except FileNotFoundError:
        return
    with suppress(OSError):  # the user may not belong to that group
        os.chown(target, -1, status.st_gid)
    with suppress(OSError):  # FAT and some SMB mounts have no modes
        target.chmod(stat.S_IMODE(status.st_mode) | extra_mode)


def _remove_abandoned_temporaries(directory: Path, prefix_pattern: str) -> None:
    """A temporary file that is not locked belongs to a run that was killed."""
    for temporary in directory.glob(f"{prefix_pattern}*.{_TEMPORARY_SUFFIX}"):
        with suppress(OSError), hold_lock(temporary):
            temporary.unlink()


def _derive_hidden_path(path: Path, suffix: str) -> Path:
    encoded_name = os.fsencode(path.name)
    is_short = len(encoded_name) <= MAX_STEM_BYTES
    stem = path.name if is_short else hashlib.sha256(encoded_name).hexdigest()
    return path.with_name(f".{stem}.{suffix}")
