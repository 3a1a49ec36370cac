"""Diagnoses why a GPU cannot be used, so that a job neither crashes nor falls back to the CPU."""

import os
import shutil
import subprocess
import sysconfig
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch

MIN_DRIVER_VERSIONS = {"12": 525, "13": 580}  # by torch's major CUDA version
CUDA12_INSTALL_COMMAND = (
    "pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/cu126"
)
DEFAULT_INSTALL_COMMAND = "pip install --force-reinstall torch"
NVIDIA_SMI_TIMEOUT_SECONDS = 60


@cache
def query_driver_version() -> str | None:
    """Return the NVIDIA driver's version, or None if no GPU is visible to this process."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return None
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=NVIDIA_SMI_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return next(iter(result.stdout.split()), None)


def diagnose_unavailable_cuda() -> str | None:
    """Return why torch cannot use CUDA, with the remedy; None if there is no GPU."""
    driver = query_driver_version()
    if driver is None:
        if torch.cuda.device_count() == 0:
            return None
        return f"torch {torch.__version__} cannot start CUDA; check the driver with nvidia-smi"
    driver_major = int(driver.split(".")[0])
    oldest_supported = MIN_DRIVER_VERSIONS["12"]
    if driver_major < oldest_supported:
        return f"NVIDIA driver {driver} is too old; update it to {oldest_supported} or later"
    supports_cuda13 = driver_major >= MIN_DRIVER_VERSIONS["13"]
    install_command = DEFAULT_INSTALL_COMMAND if supports_cuda13 else CUDA12_INSTALL_COMMAND
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA; run `{install_command}`"
    required = MIN_DRIVER_VERSIONS.get(torch.version.cuda.split(".")[0], 0)
    if driver_major < required:
        return (
            f"torch {torch.__version__} needs NVIDIA driver {required}, and this is {driver}; "
            f"run `{install_command}`"
        )
    return (
        f"torch {torch.__version__} cannot start CUDA with driver {driver}; "
        "check CUDA_VISIBLE_DEVICES and the GPU's state in nvidia-smi"
    )


@cache
def diagnose_triton() -> str | None:
    """Return what Triton lacks to build its launchers, with the remedy; None if nothing."""
    if find_spec("triton") is None:
        return "Triton is not installed; run `pip install triton`"
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return (
            f"Triton needs a C compiler, and {' or '.join(compilers)} is not on the PATH; "
            "load or install gcc"
        )
    # Debian's default scheme points into /usr/local, where its headers are not.
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    directories = [sysconfig.get_path("include", scheme)]
    for variable in ("CPATH", "C_INCLUDE_PATH"):
        directories += filter(None, os.environ.get(variable, "").split(os.pathsep))
    if not any((Path(directory) / "Python.h").is_file() for directory in directories):
        return (
            f"Triton needs Python.h, which is not in {directories[0]}; "
            "install python3-dev, or use a conda Python"
        )
    return None
