"""The `doctor` command."""

from collections.abc import Iterator

from dctgpu.cli import options
from dctgpu.core.config import Runtime
from dctgpu.core.errors import DctgpuError


def doctor(
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
) -> None:
    """Show versions and devices, and test each kernel, FAISS and CuPy."""
    from dctgpu.commands.doctor import (
        check_kernels,
        check_libraries,
        describe_hardware,
        describe_software,
    )

    runtime = Runtime(device=device, precision=precision, threads=threads)

    def run_checks() -> Iterator[tuple[str, str]]:
        yield "check", "result"
        yield from describe_software().items()
        yield from describe_hardware(runtime).items()
        yield from ((f"kernel {name}", result) for name, result in check_kernels(runtime))
        yield from check_libraries(runtime)

    failed_checks = []
    for name, result in run_checks():
        print(f"{name}\t{result}", flush=True)
        if result.startswith("FAILED"):
            failed_checks.append(name)
    if failed_checks:
        raise DctgpuError(f"these checks failed: {', '.join(failed_checks)}")
