"""Labeled reference databases for the benchmarks of `annotate`."""

from pathlib import Path

from bench.datasets import SCOPE40_FASTA, SCOPE40_LABELS, Row, read_tsv, write_fasta
from bench.model_outputs import build_from_outputs
from bench.null_pairs import COILED_COIL_TOPOLOGY
from dctgpu.database.labels import store_labels
from tests.helpers.datasets import DATA, read_sequences

CATH_DIRECTORY = DATA / "cath44"


def read_all_scope_labels() -> dict[str, str]:
    return {row["id"]: row["sccs"] for row in read_tsv(SCOPE40_LABELS)}


def write_scope_reference_fasta() -> Path:
    return write_fasta("scope40_reference", read_sequences(SCOPE40_FASTA).items())


def build_scope_reference() -> Path:
    """Return all of SCOPe40, with labels and names."""
    path = build_from_outputs(write_scope_reference_fasta())
    names = {row["sccs"]: row["name"] for row in read_tsv(DATA / "scope208" / "names.tsv")}
    store_labels(path, read_all_scope_labels(), names)
    return path


def read_cath_s35_rows() -> list[Row]:
    return [row for row in read_tsv(CATH_DIRECTORY / "labels.tsv.gz") if int(row["level"]) <= 35]


def write_cath_fasta(stem: str, rows: list[Row]) -> Path:
    sequences = read_sequences(CATH_DIRECTORY / "cath44.fa.gz")
    return write_fasta(stem, ((row["id"], sequences[row["id"]]) for row in rows))


def store_cath_labels(path: Path, labels: dict[str, str]) -> None:
    names = {row["cath"]: row["name"] for row in read_tsv(CATH_DIRECTORY / "names.tsv")}
    store_labels(path, labels, names)


def build_coiled_coil_reference() -> Path:
    """Return the coiled coils of CATH S35, among which are five tropomyosins."""
    rows = [row for row in read_cath_s35_rows() if row["cath"].startswith(COILED_COIL_TOPOLOGY)]
    path = build_from_outputs(write_cath_fasta("cath_coiled_coils", rows))
    store_cath_labels(path, {row["id"]: row["cath"] for row in rows})
    return path
