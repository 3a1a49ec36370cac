"""Obtains a reference's verified files: from a server, or from a directory of copies."""

import gzip
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from dctgpu.core.errors import InputError
from dctgpu.references.catalog import METALINK_NAME, Reference, SourceFile
from dctgpu.references.metalink import Checksum, read_checksum
from dctgpu.references.transfer import PARTIAL_SUFFIX, VERSION_SUFFIX, fetch_file
from dctgpu.references.verification import verify_file

log = logging.getLogger(__name__)

UNKNOWN_RELEASE = "unknown"

# Receives a file's name, the bytes stored so far, and its size if that is known.
FileCallback = Callable[[str, int, int | None], object]


@dataclass(frozen=True)
class LocalFiles:
    """Verified copies of `Reference.files`, in that order."""

    paths: list[Path]
    release: str


def fetch_files(
    reference: Reference, directory: Path, mirror: str | None, on_progress: FileCallback
) -> LocalFiles:
    """Transfer the files that `directory` lacks. The caller must hold a lock on it.

    A complete file is never replaced, so a build resumes on the release that it began with.
    `mirror` is the address of a directory that has the files under their own names.
    """

    def fetch(
        url: str, name: str, verify: Callable[[Path], object], checksum: Checksum | None
    ) -> None:
        url = f"{mirror.rstrip('/')}/{name}" if mirror else url
        fetch_file(url, directory / name, verify, partial(on_progress, name), checksum)

    paths = [directory / source.name for source in reference.files]
    if reference.metalink_url and not paths[0].exists():
        read_entry = partial(read_checksum, file_name=paths[0].name)
        fetch(reference.metalink_url, METALINK_NAME, read_entry, None)
    checksum = _find_checksum(reference, paths[0])
    for source, path in zip(reference.files, paths, strict=True):
        if path.exists():
            _verify_existing_file(source, checksum, path)
        else:
            fetch(source.url, source.name, partial(verify_file, source, checksum), checksum)
    return LocalFiles(paths, _determine_release(reference, checksum, paths[0]))


def locate_files(reference: Reference, directory: Path) -> list[Path]:
    """Return the copies in `directory/NAME`, else in `directory`; or name all that are missing."""
    if (directory / reference.name).is_dir():
        directory = directory / reference.name
    copies = {source.url: _find_copy(source, directory) for source in reference.files}
    missing_urls = [url for url, path in copies.items() if path is None]
    if not missing_urls:
        return [path for path in copies.values() if path]
    if reference.metalink_url:
        missing_urls.append(f"with its {reference.metalink_url}")
    problem = "lacks" if directory.is_dir() else "no such directory; it must hold"
    raise InputError(f"{directory}: {problem} {' , '.join(missing_urls)}")


def verify_copies(reference: Reference, paths: list[Path]) -> LocalFiles:
    """Verify the result of `locate_files`."""
    checksum = _find_checksum(reference, paths[0])
    for source, path in zip(reference.files, paths, strict=True):
        _verify_existing_file(source, checksum, path)
    return LocalFiles(paths, _determine_release(reference, checksum, paths[0]))


def remove_files(reference: Reference, directory: Path) -> None:
    """Delete what `fetch_files` has stored in `directory`, including partial files."""
    for name in (METALINK_NAME, *(source.name for source in reference.files)):
        for suffix in ("", PARTIAL_SUFFIX, VERSION_SUFFIX):
            (directory / f"{name}{suffix}").unlink(missing_ok=True)


def _find_copy(source: SourceFile, directory: Path) -> Path | None:
    """A copy may have been compressed or decompressed since."""
    plain_name = source.name.removesuffix(".gz")
    paths = [directory / name for name in (source.name, plain_name, f"{plain_name}.gz")]
    return next((path for path in paths if path.is_file()), None)


def _verify_existing_file(source: SourceFile, checksum: Checksum | None, path: Path) -> None:
    try:
        verify_file(source, checksum, path)
    except InputError as error:
        raise InputError(f"{error}; delete it, and fetch {source.url} again") from None


def _find_checksum(reference: Reference, sequences_path: Path) -> Checksum | None:
    """Return the published checksum of `sequences_path`, from the metalink file beside it."""
    if not reference.metalink_url:
        return None
    metalink_path = sequences_path.with_name(METALINK_NAME)
    if sequences_path.name != reference.files[0].name:
        cause = "it is decompressed"
    elif not metalink_path.exists():
        cause = f"its directory lacks {reference.metalink_url}"
    else:
        return read_checksum(metalink_path, sequences_path.name)
    log.warning("%s: its checksum and release are unknown, since %s", sequences_path, cause)
    return None


def _determine_release(
    reference: Reference, checksum: Checksum | None, sequences_path: Path
) -> str:
    if reference.metalink_url:
        return checksum.release if checksum else UNKNOWN_RELEASE
    return reference.release or _read_date(sequences_path)


def _read_date(path: Path) -> str:
    """Return the date in the gzip header, which survives copying; else that of the file."""
    with gzip.GzipFile(path) as file, suppress(gzip.BadGzipFile):
        file.peek(1)
    timestamp = file.mtime or path.stat().st_mtime
    return datetime.fromtimestamp(timestamp, UTC).date().isoformat()
