"""`make bench`: building and searching, each beside its peers, on a FASTA file of your choice."""

import argparse
import json
import tempfile
from pathlib import Path

from bench import build_speed, search_peers
from bench.datasets import WORK_DIRECTORY
from tests.helpers.datasets import ROOT


def run_benchmarks(
    fasta: Path, precisions: list[str], peer_protein_count: int
) -> dict[str, object]:
    """Build in each of `precisions`. The profile and the searches use the first."""
    with tempfile.TemporaryDirectory() as directory:
        databases = {name: Path(directory) / f"{name}.dctdb" for name in precisions}
        builds = {name: build_speed.time_build(fasta, name, databases[name]) for name in precisions}
        peers = build_speed.time_peers(fasta, peer_protein_count)
        fair_esm_rate = peers["fair-esm forward pass, residues/s"]
        for build in builds.values():
            build["times fair-esm"] = build["residues/s"] / fair_esm_rate
        database = databases[precisions[0]]
        return {
            "build-db": builds,
            "its peers": peers,
            **build_speed.profile_pipeline(fasta, precisions[0]),
            "all against all, seconds": search_peers.time_all_against_all(fasta, database),
            "exact L1 scan": search_peers.time_exact_scan(database, Path(directory)),
            "machine": search_peers.describe_machine_and_peers(),
        }


def round_floats(value: object) -> object:
    if isinstance(value, dict):
        return {name: round_floats(item) for name, item in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("fasta", nargs="?", type=Path, default=ROOT / "examples" / "proteins.fa")
    parser.add_argument(
        "--peer-proteins", type=int, default=40, help="size of fair-esm's random sample"
    )
    parser.add_argument("--precision", nargs="+", default=["auto"])
    parser.add_argument("-o", "--output", type=Path, default=WORK_DIRECTORY / "bench.json")
    options = parser.parse_args()
    results = run_benchmarks(options.fasta.resolve(), options.precision, options.peer_proteins)
    text = json.dumps(round_floats({"input": str(options.fasta), **results}), indent=1)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(text + "\n")
    print(text, f"saved as {options.output}", sep="\n")


if __name__ == "__main__":
    main()
