"""Times every command on a small and a large input, as a process and through the API.

python -m bench.commands [WORD...]     only the cases whose names contain one of the words

The API runs in this process, with its imports done. Large searches are in `search_scale`.
"""

import random
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dctgpu
from bench.annotation_accuracy import ECOLI_FASTA
from bench.annotation_references import build_scope_reference
from bench.datasets import (
    WORK_DIRECTORY,
    write_fasta,
)
from bench.model_outputs import build_from_outputs, build_scope_database, build_synthetic_database
from bench.processes import run_dctgpu
from bench.timing import measure_seconds
from tests.helpers.datasets import DATA, read_sequences

OUTPUT_DIRECTORY = WORK_DIRECTORY / "scratch"
OUTPUT_DATABASE = OUTPUT_DIRECTORY / "db"
SEGMENTS_PER_PROTEIN = 4
MIN_SUBSET_LENGTH = 100


@dataclass(frozen=True)
class Case:
    name: str
    arguments: Sequence[object]
    api_call: Callable[[], object] | None = None
    created_directory: Path = OUTPUT_DIRECTORY  # removed before each run


def create_build_case(name: str, fasta: Path) -> Case:
    arguments = ["build-db", fasta, "-o", OUTPUT_DATABASE]
    return Case(f"build-db, {name}", arguments, partial(dctgpu.build_db, fasta, OUTPUT_DATABASE))


def create_table_case(name: str, *inputs: Path, **options: object) -> Case:
    """`name` starts with the command. `options` are API keywords, which the flags mirror."""
    command = name.split()[0].rstrip(",")
    output = OUTPUT_DIRECTORY / "out.tsv"
    arguments: list[object] = [command, *inputs, "-o", output]
    for keyword, value in options.items():
        arguments.append("-k" if keyword == "k" else f"--{keyword}")
        if value is not True:
            arguments.append(value)
    stream = getattr(dctgpu, f"stream_{command}")
    positional = [list(inputs)] if command == "domains" else inputs
    return Case(name, arguments, lambda: dctgpu.save(stream(*positional, **options), output))


def create_plot_case(kind: str, size: str, *inputs: Path) -> Case:
    output = OUTPUT_DIRECTORY / "out.png"
    api_call = partial(getattr(dctgpu, f"plot_{kind}"), *inputs, output)
    return Case(f"plot {kind}, {size}", ["plot", kind, *inputs, "-o", output], api_call)


def create_index_case(name: str, database: Path) -> Case:
    api_call = partial(dctgpu.index, database)
    return Case(f"index, {name}", ["index", database], api_call, database / "index")


def create_conversion_cases(name: str, database: Path, npz: Path) -> list[Case]:
    output = OUTPUT_DIRECTORY / "out.npz"
    return [
        Case(
            f"merge, {name}",
            ["merge", database, "-o", OUTPUT_DATABASE],
            partial(dctgpu.merge, database, OUTPUT_DATABASE),
        ),
        Case(
            f"export, {name}",
            ["export", database, "-o", output],
            partial(dctgpu.export, database, output),
        ),
        Case(
            f"import, {name}",
            ["import", npz, "-o", OUTPUT_DATABASE],
            partial(dctgpu.import_db, npz, OUTPUT_DATABASE),
        ),
    ]


def create_subset_case(name: str, database: Path) -> Case:
    arguments = ["subset", database, "--min-length", MIN_SUBSET_LENGTH, "-o", OUTPUT_DATABASE]
    api_call = partial(dctgpu.subset, database, OUTPUT_DATABASE, min_length=MIN_SUBSET_LENGTH)
    return Case(f"subset, {name}", arguments, api_call)


def list_cases() -> list[Case]:
    rng = random.Random(7)
    records = list(read_sequences(DATA / "proteomes" / "mmseqs_query.fa.gz").items())
    typical_records = [record for record in records if 200 <= len(record[1]) <= 400]
    large_records = [record for record in records if 1900 <= len(record[1]) <= 2300]
    peptide_records = [
        (f"p{index}", rng.choice(typical_records)[1][index % 150 :][: rng.randint(8, 30)])
        for index in range(1000)
    ]
    protein = write_fasta("one", typical_records[:1])
    second_protein = write_fasta("other", typical_records[1:2])
    twenty_proteins = write_fasta("twenty", typical_records[:20])
    large_protein = write_fasta("big", large_records[:1])
    long_proteins = write_fasta("long", sorted(records, key=lambda record: len(record[1]))[-3:])
    peptides = write_fasta("peptides", peptide_records)
    structures = DATA / "structures"

    ecoli = build_from_outputs(ECOLI_FASTA)
    scope = build_scope_reference()
    thousand = build_synthetic_database(1000, SEGMENTS_PER_PROTEIN)
    million = build_synthetic_database(1_000_000, SEGMENTS_PER_PROTEIN)
    scope_npz = WORK_DIRECTORY / "scope40-dct.npz"
    dctgpu.export(scope, scope_npz, force=True)

    return [
        Case("--help", ["--help"]),
        Case("doctor", ["doctor"]),
        Case("info, a thousand vectors", ["info", thousand], partial(dctgpu.info, thousand)),
        Case("info, a million", ["info", million], partial(dctgpu.info, million)),
        create_build_case("one protein", protein),
        create_build_case("1,000 peptides", peptides),
        create_build_case("three long proteins", long_proteins),
        create_table_case("search, one protein against E. coli", protein, ecoli),
        create_table_case("search, one protein against a million vectors", protein, million),
        create_table_case("search, E. coli against SCOPe40", ecoli, scope),
        create_index_case("a thousand vectors", thousand),
        create_index_case("a million vectors", million),
        create_table_case("cluster, 250 proteins", thousand),
        create_table_case("cluster, E. coli", ecoli),
        create_table_case("cluster --domains, E. coli", ecoli, domains=True),
        create_subset_case("a thousand vectors", thousand),
        create_subset_case("a million vectors", million),
        create_table_case(
            "search --align -k 10, one protein against E. coli", protein, ecoli, align=True, k=10
        ),
        create_table_case("annotate, one protein against SCOPe40", protein, scope),
        create_table_case("annotate, E. coli against SCOPe40", ecoli, scope),
        create_table_case("compare, 250 proteins", thousand),
        create_table_case(
            "compare, 2,207 proteins: 2.4 million pairs", build_scope_database("val")
        ),
        create_table_case("domains, one protein", protein),
        create_table_case("domains, the E. coli database", ecoli),
        create_table_case("domains, one structure", structures / "1bia.pdb.gz"),
        create_table_case("domains, 1,000 structures", *list(structures.glob("*.gz")) * 250),
        create_table_case("align, one pair", protein, second_protein),
        create_table_case("align, 190 pairs of 20 proteins", twenty_proteins),
        create_plot_case("contacts", "300 residues", protein),
        create_plot_case("contacts", "2,000 residues", large_protein),
        create_plot_case("hits", "300 residues", protein, ecoli),
        create_plot_case("hits", "2,000 residues", large_protein, ecoli),
        create_plot_case("alignment", "300 residues", protein, second_protein),
        create_plot_case("alignment", "2,000 residues", large_protein, large_protein),
        *create_conversion_cases("small", thousand, DATA / "golden" / "sample48-dct.npz"),
        *create_conversion_cases("SCOPe40", scope, scope_npz),
    ]


def remove_outputs(case: Case) -> None:
    for directory in (case.created_directory, OUTPUT_DIRECTORY):
        shutil.rmtree(directory, ignore_errors=True)
    OUTPUT_DIRECTORY.mkdir()


def time_case(case: Case) -> str:
    """Return the case's row of the Markdown table."""
    remove_outputs(case)
    usage = run_dctgpu(*case.arguments, discard_output=True)
    api_seconds = ""
    if case.api_call:
        remove_outputs(case)
        api_seconds = f"{measure_seconds(case.api_call):.2f}"
    return f"| {case.name} | {usage.seconds:.2f} | {usage.peak_gb:.1f} | {api_seconds} |"


if __name__ == "__main__":
    print("| work | command, s | peak GB | API, s |\n| --- | --- | --- | --- |")
    for case in list_cases():
        if len(sys.argv) == 1 or any(word in case.name for word in sys.argv[1:]):
            print(time_case(case), flush=True)
