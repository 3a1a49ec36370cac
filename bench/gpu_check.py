"""Checks every kernel and command on a GPU against the CPU, and times them beside stock fair-esm.

    python bench/gpu_check.py [--report FILE] [--model DIRECTORY] [--device cpu] [--steps NAME ...]

It works offline. A step that needs more than torch, triton, numba, numpy, safetensors and pyarrow is
skipped where that is missing. Without real weights in the Hugging Face cache or in --model, it uses
random ones of the same shape and says so.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    os.environ["HF_HUB_OFFLINE"] = "1"

from bench.gpu import commands, numerics, speed
from bench.gpu.setup import Figures, Setup, StepSkipped
from dctgpu.commands.doctor import describe_machine
from dctgpu.core.config import Runtime
from dctgpu.core.errors import DctgpuError

Step = Callable[[Setup], Figures]
STEPS: dict[str, Step] = {
    "kernels": numerics.compare_kernels,
    "libraries": numerics.compare_libraries,
    "pipeline": numerics.compare_pipeline,
    "top-k": numerics.compare_top_k,
    "aligner": numerics.compare_aligner,
    "build-db": commands.check_build,
    "search": commands.check_search,
    "search-align": commands.check_aligned_search,
    "annotate": commands.check_annotate,
    "cluster": commands.check_cluster,
    "align": commands.check_align,
    "domains": commands.check_domains,
    "index": commands.check_index,
    "resume": commands.check_resume,
    "two-workers": commands.check_two_workers,
    "out-of-memory": commands.check_out_of_memory,
    "build-speed": speed.time_build,
    "build-profile": speed.profile_build,
    "fair-esm-speed": speed.time_fair_esm,
    "search-speed": speed.time_search,
    "aligner-speed": speed.time_aligner,
}


def run_step(step: Step, setup: Setup) -> Figures:
    try:
        return {"status": "ok", **step(setup)}
    except StepSkipped as reason:
        return {"status": "skipped", "reason": str(reason)}
    except ModuleNotFoundError as error:
        return {"status": "skipped", "reason": f"needs {error.name}"}
    except Exception as error:
        message = " ".join(f"{type(error).__name__}: {error}".split())
        return {"status": "FAILED", "error": message[:600], "traceback": traceback.format_exc()}


def run_steps(steps: dict[str, Step], setup: Setup) -> Iterator[tuple[str, Figures]]:
    """In a worker process, which is replaced after a failure: a CUDA error outlasts its step."""
    pending = list(steps)
    while pending:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            result: Figures = {"status": "ok"}
            while pending and result["status"] != "FAILED":
                name = pending.pop(0)
                start = time.perf_counter()
                try:
                    result = worker.submit(run_step, steps[name], setup).result()
                except BrokenProcessPool:
                    result = {"status": "FAILED", "error": "the process crashed or was killed"}
                yield name, result | {"step seconds": time.perf_counter() - start}


def print_figures(figures: Figures, indent: str = "        ") -> None:
    for name, value in figures.items():
        if isinstance(value, dict):
            print(f"{indent}{name}:")
            print_figures(value, indent + "  ")
        elif isinstance(value, float):
            print(f"{indent}{name}: {value:{',.0f' if value >= 1000 else '.3g'}}")
        elif name not in ("status", "traceback"):
            print(f"{indent}{name}: {value}")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--report", type=Path, metavar="FILE", help="also write all results as JSON"
    )
    parser.add_argument("--model")
    parser.add_argument("--device", default="cuda", help="cpu rehearses every step on little input")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS), metavar="NAME")
    options = parser.parse_args(argv)
    results: dict[str, Figures] = {}
    with tempfile.TemporaryDirectory() as directory:
        machine = describe_machine(Runtime(device=options.device))
        setup = Setup.create(options.device, Path(directory), options.model)
        report = {
            "machine": machine,
            "weights": "random, with the shape of ESM-2 t30" if setup.is_random else setup.model,
        }
        print_figures(report, indent="")
        report["steps"] = results
        for name, result in run_steps({name: STEPS[name] for name in options.steps}, setup):
            results[name] = result
            rates = [
                results.get(step, {}).get("residues/s")
                for step in ("build-speed", "fair-esm-speed")
            ]
            if name == "fair-esm-speed" and all(rates):
                result["build-db is faster by a factor of"] = rates[0] / rates[1]
            print(f"{result['status']:8}{name}")
            print_figures(result)
            sys.stdout.flush()
            if options.report:  # after each step, in case a later one hangs
                options.report.write_text(json.dumps(report, indent=1, default=lambda x: x.item()))
    failed = [name for name, result in results.items() if result["status"] == "FAILED"]
    print(f"failed: {', '.join(failed)}" if failed else "no step failed")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (DctgpuError, OSError) as error:
        hint = "; --device cpu rehearses the check" if str(error).startswith("no device") else ""
        sys.exit(f"gpu-check: {error}{hint}")
