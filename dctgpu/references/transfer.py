"""Transfers one file over HTTP, and resumes only from bytes of the same version of that file.

httpx2 handles redirects, proxies and certificates. Its own retries cover only the connection, and
bypass the proxy variables, so a transfer is retried here.
"""

import json
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from itertools import chain
from pathlib import Path
from time import sleep
from typing import TYPE_CHECKING

from dctgpu.core.errors import DctgpuError, InputError, name_storage_errors
from dctgpu.formats.output import replace_file, sync_path
from dctgpu.references.metalink import Checksum

if TYPE_CHECKING:
    import httpx2

log = logging.getLogger(__name__)

PARTIAL_SUFFIX = ".part"
VERSION_SUFFIX = ".part.json"
TIMEOUT_SECONDS = 60  # without receiving a byte
RETRY_DELAYS_SECONDS = (1, 2, 4, 8, 16)  # the sequence restarts after an attempt that made progress
MAX_RETRY_AFTER_SECONDS = 300
RETRIED_STATUS_CODES = (408, 429, 500, 502, 503, 504)

_HTML_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE)

# Receives the bytes stored so far, and the file's size if the server states it.
TransferCallback = Callable[[int, int | None], object]


class _TransientError(Exception):
    """A failure that another attempt may not have."""

    def __init__(self, message: str, retry_after: int = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@dataclass(frozen=True)
class _Version:
    """Identifies the remote file of which a partial file is a prefix."""

    size: int | None
    validator: str | None  # a strong ETag, else the modification date
    modified: str | None
    md5: str | None  # the publisher's, which identifies the file on any server


def fetch_file(
    url: str,
    path: Path,
    verify: Callable[[Path], object],
    on_progress: TransferCallback,
    checksum: Checksum | None = None,
) -> None:
    """Transfer `url` to `path`, which is replaced only after `verify` has accepted the content.

    The caller must hold a lock on the directory. `verify` raises `InputError` to reject a file.
    """
    transfer = _Transfer(url, path, checksum, on_progress)
    with name_storage_errors(path):
        transfer.receive_with_retries()
    try:
        verify(transfer.partial_path)
    except InputError as error:
        transfer.remove_partial_file()
        cause = str(error).removeprefix(f"{transfer.partial_path}: ")
        raise InputError(f"{url}: {cause}; the transfer was discarded, so run again") from None
    transfer.commit()


class _Transfer:
    """`PATH.part` holds the bytes received, and `PATH.part.json` their `_Version`."""

    def __init__(
        self, url: str, path: Path, checksum: Checksum | None, on_progress: TransferCallback
    ) -> None:
        self.partial_path = path.with_name(path.name + PARTIAL_SUFFIX)
        self._version_path = path.with_name(path.name + VERSION_SUFFIX)
        self._url = url
        self._path = path
        self._checksum = checksum
        self._md5 = checksum.md5 if checksum else None
        self._on_progress = on_progress

    def receive_with_retries(self) -> None:
        import httpx2

        failure_count = 0
        max_size = self._get_stored_size()
        with _create_client() as client:
            while True:
                try:
                    return self._receive(client)
                except (
                    httpx2.TooManyRedirects,
                    httpx2.UnsupportedProtocol,
                    httpx2.InvalidURL,
                ) as error:
                    raise DctgpuError(f"{self._url}: {error}") from None
                except (httpx2.TransportError, _TransientError) as error:
                    if self._get_stored_size() > max_size:
                        max_size = self._get_stored_size()
                        failure_count = 0
                    self._wait_before_retry(error, failure_count)
                    failure_count += 1

    def commit(self) -> None:
        """Rename the partial file. It gets the server's date, which can stand for a release."""
        version = self._read_version()
        if version and version.modified:
            with suppress(ValueError):
                timestamp = parsedate_to_datetime(version.modified).timestamp()
                os.utime(self.partial_path, (timestamp, timestamp))
        sync_path(self.partial_path)
        self.partial_path.replace(self._path)
        self._version_path.unlink()

    def remove_partial_file(self) -> None:
        self.partial_path.unlink(missing_ok=True)
        self._version_path.unlink(missing_ok=True)

    def _wait_before_retry(self, error: Exception, failure_count: int) -> None:
        cause = (str(error) or type(error).__name__).rstrip(".")
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            raise DctgpuError(
                f"{self._url}: {cause}; set SSL_CERT_FILE, or copy the files and pass --from"
            ) from None
        if failure_count == len(RETRY_DELAYS_SECONDS):
            raise DctgpuError(
                f"{self._url}: {cause}; run again to resume, or copy the files and pass --from"
            ) from None
        retry_after = error.retry_after if isinstance(error, _TransientError) else 0
        delay = max(RETRY_DELAYS_SECONDS[failure_count], retry_after)
        log.warning("%s: %s; retrying in %d s", self._path.name, cause, delay)
        sleep(delay)

    def _receive(self, client: "httpx2.Client") -> None:
        """Make one request, which completes the partial file unless it raises."""
        stored = self._read_resumable_version()
        offset = self._get_stored_size() if stored else 0
        headers = {}
        if stored and offset:
            if offset == stored.size:
                return
            headers["Range"] = f"bytes={offset}-"
            if stored.validator and not stored.md5:
                headers["If-Range"] = stored.validator
        with client.stream("GET", self._url, headers=headers) as response:
            if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and offset:
                self.remove_partial_file()
                raise _TransientError("the remote file has become shorter")
            self._validate_status(response)
            start, version = self._parse_headers(response)
            blocks = self._reject_web_page(response.iter_raw())
            self._validate_size(version)
            if start == 0:
                self._start_partial_file(version)
            elif not (stored and start == offset and _are_same_file(stored, version)):
                self.remove_partial_file()
                raise _TransientError("the remote file has changed")
            self._append_blocks(blocks, version)

    def _validate_status(self, response: "httpx2.Response") -> None:
        status = f"HTTP {response.status_code} {response.reason_phrase}"
        if response.status_code in RETRIED_STATUS_CODES:
            retry_after = _parse_count(response.headers.get("Retry-After")) or 0
            raise _TransientError(status, min(retry_after, MAX_RETRY_AFTER_SECONDS))
        if response.status_code not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
            raise DctgpuError(
                f"{self._url}: {status}; if the file has moved, pass --mirror or --from"
            )

    def _parse_headers(self, response: "httpx2.Response") -> tuple[int, _Version]:
        """Return the offset of the body in the remote file, and that file's version."""
        headers = response.headers
        start = 0
        size = _parse_count(headers.get("Content-Length"))
        if response.status_code == HTTPStatus.PARTIAL_CONTENT:
            match = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", headers.get("Content-Range", ""))
            if not match:
                self.remove_partial_file()
                raise _TransientError("the response has no valid Content-Range")
            start = int(match[1])
            size = _parse_count(match[2])
        if size is None and self._checksum:
            size = self._checksum.size
        etag = headers.get("ETag", "")
        modified = headers.get("Last-Modified")
        validator = etag if etag.startswith('"') else modified
        return start, _Version(size, validator, modified, self._md5)

    def _reject_web_page(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Read the first block at once, so that an error page cannot replace a partial file."""
        first_block = next(blocks, b"")
        if _HTML_START.match(first_block):
            raise DctgpuError(
                f"{self._url}: the server or a proxy sent a web page instead of this file"
            )
        return chain([first_block], blocks)

    def _validate_size(self, version: _Version) -> None:
        if self._checksum and version.size != self._checksum.size:
            raise InputError(
                f"{self._url}: has {version.size:,} bytes, but release {self._checksum.release} "
                f"lists {self._checksum.size:,}; a release may be in progress, so run again later"
            )

    def _start_partial_file(self, version: _Version) -> None:
        if self._get_stored_size():
            stored = self._read_version()
            is_changed = stored and not _are_same_file(stored, version)
            cause = "the remote file has changed" if is_changed else "the server cannot resume"
            log.warning("%s: %s; restarting its transfer", self._path.name, cause)
        self.remove_partial_file()  # first, so that old bytes never have the new version
        with replace_file(self._version_path) as file:
            file.write(json.dumps(asdict(version)).encode())

    def _append_blocks(self, blocks: Iterator[bytes], version: _Version) -> None:
        with open(self.partial_path, "ab") as file:
            self._on_progress(file.tell(), version.size)
            for block in blocks:
                file.write(block)
                self._on_progress(file.tell(), version.size)
            if version.size is not None and file.tell() < version.size:
                raise _TransientError(f"received {file.tell():,} of {version.size:,} bytes")

    def _get_stored_size(self) -> int:
        return self.partial_path.stat().st_size if self.partial_path.exists() else 0

    def _read_version(self) -> _Version | None:
        try:
            return _Version(**json.loads(self._version_path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    def _read_resumable_version(self) -> _Version | None:
        """Return None if a change of the remote file has occurred, or could not be detected."""
        version = self._read_version()
        if version and version.md5 == self._md5 and (version.md5 or version.validator):
            return version
        return None


def _create_client() -> "httpx2.Client":
    import httpx2

    # Without `identity`, offsets would count the bytes of a compressed representation.
    headers = {"Accept-Encoding": "identity", "User-Agent": "dctgpu"}
    try:
        return httpx2.Client(headers=headers, follow_redirects=True, timeout=TIMEOUT_SECONDS)
    except (ValueError, ImportError, httpx2.InvalidURL) as error:  # SOCKS needs another package
        raise DctgpuError(f"cannot use the proxy variables, such as HTTPS_PROXY: {error}") from None


def _are_same_file(stored: _Version, remote: _Version) -> bool:
    if stored.md5 or remote.md5:
        return stored.md5 == remote.md5
    has_same_size = stored.size is None or stored.size == remote.size
    return has_same_size and stored.validator == remote.validator


def _parse_count(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None
