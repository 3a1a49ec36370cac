"""File locks, with and without `flock`."""

import errno
import fcntl
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dctgpu.formats import locks
from dctgpu.formats.locks import hold_lock

HOLDER_SCRIPT = """
import fcntl, pathlib, sys
from dctgpu.formats.locks import hold_lock
def fail(*arguments):
    raise OSError(int(sys.argv[2]), "no flock")
if int(sys.argv[2]):
    fcntl.flock = fail
with hold_lock(pathlib.Path(sys.argv[1])):
    print("locked", flush=True)
    sys.stdin.read()
"""


def disable_flock(monkeypatch, error_number):
    def fail(*arguments):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", fail)


@pytest.fixture(params=[0, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def flock_errno(request, monkeypatch):
    if request.param:
        disable_flock(monkeypatch, request.param)
    return request.param


def is_locked(path):
    try:
        with hold_lock(path):
            return False
    except BlockingIOError:
        return True


def test_another_thread_is_rejected_until_release(flock_errno, tmp_path):
    path = tmp_path / "a[1].lock"
    with ThreadPoolExecutor() as pool, hold_lock(path):
        assert pool.submit(is_locked, path).result()
        assert is_locked(path)  # a rejection does not release the lock
        assert not is_locked(tmp_path / "a")
    assert not is_locked(path)
    assert sorted(os.listdir(tmp_path)) == ["a", "a[1].lock"]


def test_killing_the_holder_releases_the_lock(flock_errno, tmp_path):
    path = tmp_path / "lock"
    command = [sys.executable, "-c", HOLDER_SCRIPT, path, str(flock_errno)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]
    ) as holder:
        assert holder.stdout.readline() == b"locked\n"
        assert is_locked(path)
        holder.kill()
    assert not is_locked(path)
    assert os.listdir(tmp_path) == ["lock"]


def test_a_lock_file_deleted_by_its_last_holder_is_created_again(tmp_path, monkeypatch):
    path = tmp_path / "lock"
    flock = fcntl.flock

    def delete_and_flock(*arguments):
        monkeypatch.undo()
        path.unlink()
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", delete_and_flock)
    with hold_lock(path):
        assert is_locked(path)


def test_a_lease_from_another_host_expires(tmp_path, monkeypatch):
    disable_flock(monkeypatch, errno.ENOSYS)
    lease = tmp_path / "lock.otherhost.1.0.lease"
    lease.touch()
    assert is_locked(tmp_path / "lock")
    os.utime(lease, (0, 0))
    assert not is_locked(tmp_path / "lock")
    assert not lease.exists()


def test_the_holder_renews_its_lease(tmp_path, monkeypatch):
    disable_flock(monkeypatch, errno.ENOSYS)
    monkeypatch.setattr(locks, "LEASE_RENEWAL_SECONDS", 0.01)
    with hold_lock(tmp_path / "lock"):
        (lease,) = tmp_path.glob("*.lease")
        os.utime(lease, (0, 0))
        for _ in range(3000):
            if lease.stat().st_mtime:
                break
            time.sleep(0.01)
        assert lease.stat().st_mtime
