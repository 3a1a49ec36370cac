"""What `--html` adds to a command, and how fast the page responds, on a large proteome.

    python -m bench.reports QUERY.dctdb REFERENCE.dctdb [annotate] [search] [domains]

The proteins of QUERY.dctdb are repeated under new ids, up to `--proteins`.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bench.processes import run_dctgpu
from dctgpu import Database
from dctgpu.database.compact import ChunkContents, write_new_database
from dctgpu.database.records import KEY_COLUMNS
from tests.helpers.browser import load_report, open_page

COMMANDS = ("annotate", "search", "domains")

# Clicks the element, or enters text in it, and then forces the layout of the result.
_EVENT_SCRIPT = """(element, text) => {
  if (text === null) element.click();
  else Object.assign(element, { value: text }).dispatchEvent(new Event("input"));
  document.body.getBoundingClientRect();
}"""


def write_repeated_database(source: Path, path: Path, protein_count: int) -> None:
    database = Database(source)
    proteins = database.read()

    def generate_chunks() -> Iterator[ChunkContents]:
        for start in range(0, protein_count, len(proteins)):
            chunk = proteins.take(np.arange(min(len(proteins), protein_count - start)))
            keys = pa.array(np.arange(start, start + len(chunk), dtype=np.uint64))
            ids = pc.binary_join_element_wise(chunk.table["id"], keys.cast(pa.string()), "_")
            table = chunk.table
            for name, column in {"id": ids, **dict.fromkeys(KEY_COLUMNS, keys)}.items():
                table = table.set_column(table.column_names.index(name), name, column)
            yield ChunkContents(replace(chunk, table=table))

    write_new_database(path, database.config, database.head, generate_chunks())


def measure_command(command: str, inputs: list[Path], report: Path) -> None:
    """Run `command` without and with a report, each in a process of its own."""
    output = report.with_suffix(".tsv")
    for options in ([], ["--html", report]):
        usage = run_dctgpu(command, *inputs, "-q", "-o", output, *options)
        title = f"{command} {'--html' if options else ''}"
        print(
            f"{title:<16} {usage.seconds:6.1f} s {usage.cpu_seconds:6.1f} CPU s "
            f"{usage.peak_gb:5.2f} GB"
        )
    with output.open("rb") as lines:
        row_count = sum(1 for _ in lines) - 1
    print(f"  {row_count:,} rows; the report has {report.stat().st_size / 1e6:.1f} MB")


def measure_page(report: Path) -> None:
    """Print the CPU time of the page's main thread for the slowest action of each kind."""
    with open_page() as page:
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def read_cpu_seconds() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

        def measure_event(kind: str, locator: Any, text: str | None = None) -> None:
            start = read_cpu_seconds()
            locator.evaluate(_EVENT_SCRIPT, text)
            seconds[kind] = max(seconds[kind], read_cpu_seconds() - start)

        load_report(page, report)
        seconds = {"load": read_cpu_seconds(), "sort": 0.0, "filter": 0.0, "expand": 0.0}
        for view_button in page.locator("#views button").all():
            view_button.click()
            for text in ("k", "kinase", "protein binding", ""):
                measure_event("filter", page.locator("#text-filter"), text)
            for header in page.locator("th button").all():
                measure_event("sort", header)
            measure_event("expand", page.locator(".item").first)
    print(" ", ", ".join(f"{kind} {value:.2f} s" for kind, value in seconds.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("query", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("commands", nargs="*", default=COMMANDS)
    parser.add_argument("--proteins", type=int, default=20_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        proteome = Path(directory, "proteome.dctdb")
        write_repeated_database(arguments.query, proteome, arguments.proteins)
        for command in arguments.commands:
            report = Path(directory, f"{command}.html")
            references = [] if command == "domains" else [arguments.reference.absolute()]
            measure_command(command, [proteome, *references], report)
            measure_page(report)


if __name__ == "__main__":
    main()
