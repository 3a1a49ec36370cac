import json
import os
import subprocess
import sys

import pytest

from bench import gpu_check
from bench.gpu.setup import StepSkipped, require
from bench.gpu.trace import compute_idle_fraction
from tests.helpers.support import ROOT
from tests.helpers.synthetic import create_random_checkpoint, save_checkpoint


def test_every_step_is_rehearsed_on_a_cpu(tmp_path):
    def rehearse(*options):
        assert gpu_check.main(["--device", "cpu", "--report", str(report), *options]) == 0
        return json.loads(report.read_text())["steps"]

    report = tmp_path / "report.json"
    checkpoint = create_random_checkpoint((1, 0, 2), width=96, head_count=4)
    steps = rehearse("--model", str(save_checkpoint(checkpoint, tmp_path / "model")))
    skipped = [name for name, step in steps.items() if step["status"] == "skipped"]
    # They need the heads.
    assert skipped == ["search-align", "annotate", "cluster", "align", "search-speed"]
    steps |= rehearse("--steps", *skipped)
    assert [step["status"] for step in steps.values()] == ["ok"] * len(gpu_check.STEPS)
    assert steps["fair-esm-speed"]["build-db is faster by a factor of"] > 0


def crash(_):
    os._exit(1)


def skip(_):
    raise StepSkipped("no reason")


def check_figures(figures):
    return require(figures["error"] < 1, figures)


def test_a_failing_step_does_not_hide_the_rest():
    steps = {"crash": crash, "skip": skip, "check": check_figures}
    results = dict(gpu_check.run_steps(steps, {"error": 2}))
    assert [result["status"] for result in results.values()] == ["FAILED", "skipped", "FAILED"]
    assert results["check"]["error"] == "AssertionError: error 2"


def test_overlapping_kernels_count_once_towards_the_busy_time():
    events = [{"ts": start, "dur": duration} for start, duration in ((7, 3), (0, 5), (1, 2))]
    assert compute_idle_fraction(events) == pytest.approx(0.2)


def test_it_starts_with_only_the_numerical_libraries():
    absent = ["typer", "rich", "xopen", "Bio", "huggingface_hub", "scipy", "esm", "faiss"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); import bench.gpu_check"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
