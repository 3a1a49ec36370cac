"""Converts option values to the API's arguments, and rejects invalid combinations."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dctgpu.core.config import Method, format_option_name
from dctgpu.core.errors import UsageError

if TYPE_CHECKING:
    from dctgpu.execution.slurm import Slurm
    from dctgpu.execution.workers import Shard


def parse_device(device: str, gpu_count: int | None) -> str:
    """Return `Runtime.device` for `--device` and DCTdomain's `--gpu N`."""
    if gpu_count is None:
        return device
    if device != "auto":
        reject_options("--device", gpu=gpu_count)
    if gpu_count == 0:
        return "cpu"
    return ",".join(str(index) for index in range(gpu_count))


def parse_method(layers: str | None, **settings: Any) -> Method | None:
    """Return the `Method` of these options; None if none was given, so that a database's applies."""
    given = {name: value for name, value in settings.items() if value is not None}
    if layers is not None:
        given["layers"] = _parse_integer_pair(layers, ",", example="--layers 15,21")
    return Method(**given) if given else None


def parse_shard(text: str) -> "Shard":
    """Parse `I/N`."""
    from dctgpu.execution.workers import Shard

    index, count = _parse_integer_pair(text, "/", example="--shard 1/4")
    return Shard(index, count)


def parse_slurm(
    enabled: bool, jobs: int, options: list[str] | None, merge_options: list[str] | None
) -> "Slurm | None":
    """Return the `Slurm` of `--slurm`, `--jobs`, `--sbatch` and `--merge-sbatch`, if any."""
    from dctgpu.execution.slurm import Slurm

    if not enabled:
        if jobs or options or merge_options:
            raise UsageError("--jobs, --sbatch and --merge-sbatch require --slurm")
        return None
    return Slurm(
        jobs=jobs, options=_parse_sbatch(options), merge_options=_parse_sbatch(merge_options)
    )


def list_model_files(model: str | None) -> list[Path]:
    """Return the files that `--model` may name, which an output must not replace."""
    if not model:
        return []
    path = Path(model)
    regression_path = path.parent / f"{path.stem}-contact-regression.pt"
    return [path, regression_path, path / "model.safetensors", path / "config.json"]


def reject_options(context: str, **values: object) -> None:
    """Raise `UsageError` for an option that was given, but has no effect in `context`."""
    for name, value in values.items():
        if value is not None and value is not False:
            raise UsageError(f"--{format_option_name(name)} cannot be used with {context}")


def _parse_sbatch(options: list[str] | None) -> dict[str, str]:
    """Each option is `NAME` or `NAME=VALUE`, with or without leading dashes."""
    values_by_name = {}
    for option in options or ():
        name, _, value = option.lstrip("-").partition("=")
        values_by_name[name] = value
    return values_by_name


def _parse_integer_pair(text: str, separator: str, example: str) -> tuple[int, int]:
    match = re.fullmatch(rf" *(\d+) *{separator} *(\d+) *", text)
    if not match:
        raise UsageError(f"expected two numbers, as in {example}, not {text!r}")
    return int(match[1]), int(match[2])


def validate_dctdomain_options(rank: str | None, columns: str | None) -> None:
    reject_options("--format dctdomain", columns=columns)
    if rank == "structure":
        raise UsageError("--rank structure cannot be used with --format dctdomain")
