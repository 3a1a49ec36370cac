import os

os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported
os.environ["OMP_WAIT_POLICY"] = "passive"  # spinning threads would starve the other test worker

import pytest
from filelock import FileLock
from hypothesis import settings

import dctgpu
from dctgpu.cli.main import main
from tests.helpers.model_cache import cache_t30
from tests.helpers.support import CPU, EXAMPLES
from tests.helpers.synthetic import create_random_checkpoint, save_checkpoint

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cached_t30():
    with cache_t30():
        yield


@pytest.fixture(scope="session")
def tiny_checkpoint():
    return create_random_checkpoint((1, 0, 2), width=96, head_count=4)


@pytest.fixture(scope="session")
def tiny_model(tiny_checkpoint, tmp_path_factory):
    return str(save_checkpoint(tiny_checkpoint, tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="session")
def tiny(tiny_model):
    """A runtime whose model is too small to take any time."""
    return dctgpu.Runtime(device="cpu", model=tiny_model, precision="fp32")


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """The test workers share each database, which no test may change."""
    directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        directory = directory.parent

    def build(name, **options):
        path = directory / f"{name}.dctdb"
        with FileLock(directory / "build.lock"):
            if not path.exists():
                dctgpu.build_db(EXAMPLES / f"{name}.fa", path, runtime=CPU, **options)
        return path

    return build


@pytest.fixture(scope="session")
def example_db(build_once):
    """The example proteins, with the real model and default settings, in several chunks."""
    return build_once("proteins", chunk_residues=2000)


@pytest.fixture(scope="session")
def query_db(build_once):
    return build_once("query")


@pytest.fixture
def cli(capfd):
    """Runs a command in this process, and returns its exit code, output and messages."""

    def run(*arguments):
        capfd.readouterr()
        code = main([str(argument) for argument in arguments])
        return code, *capfd.readouterr()

    return run
