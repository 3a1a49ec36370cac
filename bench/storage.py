"""Times `subset` beside `cp -r`, and storing and reading labels, on a large database.

python -m bench.storage DATABASE [--repeats 3]

`bench.search_scale` makes a database of a million proteins. One copy at a time is written under
the work directory.
"""

import argparse
import os
import shutil
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import dctgpu
from bench.datasets import WORK_DIRECTORY
from bench.processes import ResourceUsage, run_dctgpu, run_process
from bench.timing import measure_seconds
from dctgpu.database.manifest import CHUNKS_DIRECTORY

HIT_COUNTS = (10, 1000)
DISTINCT_LABELS = 5000


def print_usage(title: str, usages: list[ResourceUsage]) -> None:
    seconds, peak_gb, cpu_seconds = map(statistics.median, zip(*usages, strict=True))
    print(f"{title:<40}{seconds:7.2f} s, {cpu_seconds:7.2f} CPU s, {peak_gb:5.2f} GB", flush=True)


def time_subsets(database: Path, ids: np.ndarray, directory: Path, repeats: int) -> None:
    """The commands take turns. `subset` syncs its files, so the copy is followed by `sync`."""
    output = directory / "copy.dctdb"

    def prepare_subset(option: str, count: int) -> Callable[[], ResourceUsage]:
        path = directory / f"{count}.txt"
        path.write_text("\n".join(np.random.default_rng(0).choice(ids, count, replace=False)))
        return lambda: run_dctgpu("subset", database, option, path, "-o", output)

    copy_script = 'cp -r "$0" "$1" && sync -f "$1"'
    commands = {
        "cp -r of the chunks, and sync": lambda: run_process(
            "sh", "-c", copy_script, database / CHUNKS_DIRECTORY, output
        ),
        "subset, all but 10 proteins": prepare_subset("--exclude", 10),
        "subset, all but a random tenth": prepare_subset("--exclude", len(ids) // 10),
        "subset, a random tenth": prepare_subset("--ids", len(ids) // 10),
    }
    usages: dict[str, list[ResourceUsage]] = {title: [] for title in commands}
    for _ in range(repeats):
        for title, run_command in commands.items():
            usages[title].append(run_command())
            shutil.rmtree(output)
    for title, command_usages in usages.items():
        print_usage(title, command_usages)


def time_labels(database: Path, ids: np.ndarray, directory: Path) -> None:
    """Label a copy that shares the source's files, which are never changed in place."""
    ignore = shutil.ignore_patterns("index", "*.lock")
    copy = shutil.copytree(database, directory / "db", copy_function=os.link, ignore=ignore)
    table = directory / "labels.tsv"
    rows = (f"{name}\ta.{index % DISTINCT_LABELS}\n" for index, name in enumerate(ids))
    table.write_text("".join(rows))
    print_usage(
        "build-db DB --labels, all proteins", [run_dctgpu("build-db", copy, "--labels", table)]
    )
    for count in HIT_COUNTS:
        indices = np.random.default_rng(0).integers(len(ids), size=count)
        seconds = measure_seconds(partial(dctgpu.Database(copy).take_labels, indices))
        print(f"{f'take_labels of {count} proteins':<40}{seconds * 1000:7.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.storage", description=__doc__)
    parser.add_argument("database", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    database = options.database.resolve()
    ids = np.asarray(dctgpu.Database(database).read(["id"], ()).table["id"])
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        time_subsets(database, ids, Path(directory), options.repeats)
        time_labels(database, ids, Path(directory))


if __name__ == "__main__":
    main()
