"""The project as it is installed."""

import os
import shutil
import subprocess
import sys

from tests.helpers.support import ROOT, needs_triton


def test_a_wheel_runs_outside_the_checkout(query_db, tmp_path):
    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, ROOT],
        check=True,
    )
    assert sorted(path.name for path in site.iterdir() if "-" not in path.name) == ["bin", "dctgpu"]
    script = (
        "import sys, dctgpu, dctgpu.kernels.scan as scan\n"
        "from dctgpu.core.weights import get_bundled_weights_path\n"
        "assert scan.__file__.startswith(sys.argv[2])\n"
        "assert get_bundled_weights_path('structure').is_file()\n"
        "assert get_bundled_weights_path('coordinates').is_file()\n"
        "assert len(dctgpu.domains(sys.argv[1])) == 3"
    )
    environment = {**os.environ, "PYTHONPATH": str(site)}
    subprocess.run(
        [sys.executable, "-c", script, query_db, site], env=environment, cwd=tmp_path, check=True
    )


@needs_triton
def test_kernels_compile_with_a_read_only_install_and_home(tmp_path):
    """Files stand where the cache directories would be made, which stops root as well."""
    site = tmp_path / "site"
    shutil.copytree(
        ROOT / "dctgpu", site / "dctgpu", ignore=shutil.ignore_patterns("__pycache__", "weights")
    )
    for path in (site / "dctgpu" / "kernels" / "cpu" / "__pycache__", tmp_path / "home"):
        path.touch()
    script = (
        "from dctgpu.kernels.cpu.best_pairs import _best_pairs_kernel as f; print(f.stats.cache_path)\n"
        "import dctgpu.kernels.cuda, triton; print(triton.knobs.cache.dir)"
    )
    environment = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    output = subprocess.check_output(
        [sys.executable, "-c", script], env=environment, cwd=site, text=True
    )
    (fallback,) = tmp_path.glob("dctgpu-kernels-*")
    assert [line.startswith(str(fallback)) for line in output.splitlines()] == [True, True]
    assert fallback.stat().st_mode & 0o077 == 0
