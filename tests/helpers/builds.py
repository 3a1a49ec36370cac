"""Fixtures and helpers for tests that build small databases with the tiny model."""

import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest

import dctgpu
from tests.helpers.support import write_random_fasta

PROTEIN_COUNT = 30
CHUNK_RESIDUES = 400  # about six proteins


class BuildInterrupted(Exception):
    pass


@pytest.fixture(scope="session")
def run_build(tiny):
    """`build_db` with small chunks. After `stop_after` residues it stops, and returns None."""

    def run(fasta, output, stop_after=None, **options):
        def interrupt(progress):
            if stop_after is not None and progress.done > stop_after:
                raise BuildInterrupted

        options = {"runtime": tiny, "chunk_residues": CHUNK_RESIDUES, **options}
        with suppress(BuildInterrupted):
            return dctgpu.build_db(fasta, output, progress=interrupt, **options)

    return run


@pytest.fixture
def input_fasta(tmp_path):
    return write_random_fasta(tmp_path / "input.fa", PROTEIN_COUNT)


@pytest.fixture(scope="session")
def finished_db_template(run_build, tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    fasta = write_random_fasta(directory / "input.fa", PROTEIN_COUNT)
    return run_build(fasta, directory / "db").path


@pytest.fixture
def finished_db(finished_db_template, tmp_path):
    """The database of `input_fasta`. A test may modify it."""
    return shutil.copytree(finished_db_template, tmp_path / "finished")


def read_files(directory):
    """Return the bytes of each file under `directory`, by relative path."""
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


@contextmanager
def open_pipe(path):
    """Yield a name like that of the shell's `<(cat path)`."""
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as process:
        yield f"/dev/fd/{process.stdout.fileno()}"
