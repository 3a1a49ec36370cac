"""An exclusive lock between processes and threads, also on a file system without `flock`."""

import errno
import fcntl
import hashlib
import os
import re
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

LEASE_RENEWAL_SECONDS = 5
LEASE_TIMEOUT_SECONDS = 60  # under the two minutes after which Slurm restarts a requeued job
_FLOCK_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP}


@contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    """Create and lock the file `path`; raise `BlockingIOError` if it is already locked.

    The holder may delete `path` as its last step. Without `flock`, the lock is a lease file
    `PATH.*.lease`, which exists while the lock is held. The lease of a killed holder ends at once
    on its own host, and after `LEASE_TIMEOUT_SECONDS` on other hosts.
    """
    while True:
        with open(path, "ab") as lock_file:
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                has_flock = True
            except OSError as error:
                if error.errno not in _FLOCK_UNSUPPORTED:
                    raise
                has_flock = False
            # The previous holder may have deleted the file between `open` and `flock`.
            if has_flock and not _is_same_file(lock_file.fileno(), path):
                continue
            with nullcontext() if has_flock else _hold_lease(path):
                yield
            return


def _is_same_file(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


@contextmanager
def _hold_lease(path: Path) -> Iterator[None]:
    """Each contender creates its lease before it lists the others, so two never both succeed."""
    host_id = _compute_host_id()
    lease = path.with_name(f"{path.name}.{host_id}.{os.getpid()}.{secrets.token_hex(4)}.lease")
    lease_pattern = re.compile(re.escape(path.name) + r"\.(\w+)\.(\d+)\.\w+\.lease")
    released = threading.Event()
    lease.touch(exist_ok=False)
    try:
        server_time = lease.stat().st_mtime  # the hosts' clocks may differ
        for other in path.parent.iterdir():
            if other == lease or not (match := lease_pattern.fullmatch(other.name)):
                continue
            with suppress(FileNotFoundError):
                if match[1] == host_id:
                    is_held = _is_running(int(match[2]))
                else:
                    is_held = server_time - other.stat().st_mtime < LEASE_TIMEOUT_SECONDS
                if is_held:
                    raise BlockingIOError(errno.EWOULDBLOCK, "the lease is held", str(other))
                other.unlink()
        threading.Thread(target=_renew_lease, args=(lease, released), daemon=True).start()
        yield
    finally:
        released.set()
        lease.unlink(missing_ok=True)


def _renew_lease(lease: Path, released: threading.Event) -> None:
    while not released.wait(LEASE_RENEWAL_SECONDS):
        with suppress(OSError):  # after a transient failure, the next renewal is still in time
            os.utime(lease)


def _compute_host_id() -> str:
    """Identify the scope of a process id: one boot of one host, and one container on it."""
    identity = socket.gethostname()
    with suppress(OSError):
        identity += Path("/proc/sys/kernel/random/boot_id").read_text()
        identity += os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(identity.encode()).hexdigest()[:12]


def _is_running(process_id: int) -> bool:
    try:
        with suppress(PermissionError):  # another user's process
            os.kill(process_id, 0)
    except ProcessLookupError:
        return False
    return True
