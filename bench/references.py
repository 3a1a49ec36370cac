"""`download` without its build, on generated files of the publishers' formats and sizes.

python -m bench.references [cath scope pdb transfer]
"""

import gzip
import hashlib
import sys
import tempfile
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, cycle, islice
from pathlib import Path

from bench.datasets import read_tsv
from bench.processes import run_process
from bench.reporting import run_requested
from dctgpu.references.catalog import METALINK_NAME, find_reference
from tests.helpers.datasets import DATA, read_sequences
from tests.helpers.references import METALINK, serve_files

CATH_DOMAIN_COUNT = 600_000
SCOPE_DOMAIN_COUNT = 345_000
PDB_CHAIN_COUNT = 1_000_000
PDB_SEQUENCE_COUNT = 200_000
SYNONYMS_PER_TAXON = 3
TRANSFER_MEMBER_COUNT = 40  # of the gzip file, each as large as CATH S100

_CONVERSION_SCRIPT = """
import sys
from pathlib import Path
from dctgpu.references import catalog, conversion, files
reference = catalog.find_reference(sys.argv[1])
directory = Path(sys.argv[2])
copies = files.verify_copies(reference, files.locate_files(reference, directory))
result = conversion.convert_files(reference, copies, directory / "converted.fa")
record_count = result.fasta.read_bytes().count(b"\\n") // 2
print(f"{reference.name}: {record_count:,} records, {len(result.labels):,} labelled", end="; ")
"""
_TRANSFER_SCRIPT = """
import os, sys
from pathlib import Path
from dctgpu.references import catalog, files
os.environ["no_proxy"] = "127.0.0.1"
reference = catalog.find_reference("uniref50")
files.fetch_files(reference, Path(sys.argv[1]), sys.argv[2], lambda *_: None)
"""


@contextmanager
def write_files(name: str, *contents: Iterable[str]) -> Iterator[Path]:
    """Yield a temporary directory that has the lines of each file of the reference `name`."""
    with tempfile.TemporaryDirectory() as directory:
        for source, lines in zip(find_reference(name).files, contents, strict=True):
            path = Path(directory) / source.name
            is_compressed = path.suffix == ".gz"
            with gzip.open(path, "wt", 1) if is_compressed else open(path, "w") as file:
                file.writelines(f"{line}\n" for line in lines)
        yield Path(directory)


def time_conversion(name: str, *contents: Iterable[str]) -> None:
    with write_files(name, *contents) as directory:
        usage = run_process(sys.executable, "-c", _CONVERSION_SCRIPT, name, directory)
    print(f"{usage.cpu_seconds:.1f} CPU s, {usage.peak_gb:.2f} GB", flush=True)


def generate_cath_files(name: str) -> list[list[str]]:
    """The domain list is padded with copies of real rows, under other ids."""
    rows = read_tsv(DATA / "cath44" / "labels.tsv.gz")
    sequences = read_sequences(DATA / "cath44" / "cath44.fa.gz")
    names = {row["cath"]: row["name"] for row in read_tsv(DATA / "cath44" / "names.tsv")}
    is_selected = {
        "cath": lambda row: row["level"] == "35",
        "cath-s40": lambda row: row["s40"] == "1",
        "cath-s100": lambda row: True,
    }[name]
    entries = [
        f">cath|4_4_0|{row['id']}/{row['pdb_range']}\n{sequences[row['id']]}"
        for row in rows
        if is_selected(row) and row["id"] in sequences
    ]
    list_lines = []
    for index, row in enumerate(islice(cycle(rows), CATH_DOMAIN_COUNT)):
        domain_id = row["id"] if index < len(rows) else f"x{index:06d}"
        numbers = [*row["cath"].split("."), *row["cluster"].split("."), 1, 1, 100]
        list_lines.append(f"{domain_id}{''.join(f'{number:>6}' for number in numbers)} 2.000")
    nodes = {row["cath"].rsplit(".", depth)[0] for row in rows for depth in range(4)}
    name_lines = [f"{node}    1oaiA00    :{names.get(node, '')}" for node in sorted(nodes)]
    return [entries, list_lines, name_lines]


def time_cath() -> None:
    for name in ("cath", "cath-s40", "cath-s100"):
        time_conversion(name, *generate_cath_files(name))


def time_scope() -> None:
    rows = read_tsv(DATA / "scope208" / "labels.tsv")
    sequences = read_sequences(DATA / "scope208" / "scope40_208.fa.gz")
    entries = (
        f">{row['id']} {row['sccs']} ({row['region']}) {row['protein']} {{Human [TaxId: 9606]}}\n"
        + textwrap.fill(sequences[row["id"]].lower(), 60)
        for row in rows
    )
    levels = ("cl", "cf", "sf", "fa")
    node_lines = (
        f"1\t{levels[row['sccs'].count('.')]}\t{row['sccs']}\t-\t{row['name']}"
        for row in read_tsv(DATA / "scope208" / "names.tsv")
    )
    domain_lines = (
        f"1\tpx\t{row['sccs']}\t{row['id']}\t1abc {row['region']}"
        for row in islice(cycle(rows), SCOPE_DOMAIN_COUNT)
    )
    time_conversion("scope40", entries, chain(node_lines, domain_lines))


def time_pdb() -> None:
    domains = list(read_sequences(DATA / "cath44" / "cath44.fa.gz").values())
    pairs = enumerate(islice(cycle(domains), PDB_SEQUENCE_COUNT))
    sequences = [domain + domains[index // 3] for index, domain in pairs]
    entries = (
        f">{index:x}_A mol:protein length:{len(sequence)}  RIBOSOMAL PROTEIN\n{sequence}"
        for index, sequence in enumerate(islice(cycle(sequences), PDB_CHAIN_COUNT))
    )
    taxon_lines = (
        f"{index // SYNONYMS_PER_TAXON:x}\tA\t9606\tHomo sapiens"
        for index in range(SYNONYMS_PER_TAXON * PDB_CHAIN_COUNT)
    )
    time_conversion("pdb", entries, chain(["PDB\tCHAIN\tTAX_ID\tSCIENTIFIC_NAME"], taxon_lines))


def time_transfer() -> None:
    sequences = read_sequences(DATA / "cath44" / "cath44.fa.gz")
    text = "".join(f">UniRef50_{name}\n{sequence}\n" for name, sequence in sequences.items())
    content = gzip.compress(text.encode(), 0) * TRANSFER_MEMBER_COUNT
    name = "uniref50.fasta.gz"
    md5 = hashlib.md5(content).hexdigest()
    metalink = METALINK.format(release="2026_04", name=name, size=len(content), md5=md5)
    with serve_files() as server, tempfile.TemporaryDirectory() as directory:
        server.files = {name: content, METALINK_NAME: metalink.encode()}
        usage = run_process(sys.executable, "-c", _TRANSFER_SCRIPT, directory, server.url)
    gigabytes = len(content) / 1e9
    print(f"transfer of {gigabytes:.2f} GB: {usage.cpu_seconds:.1f} CPU s, {usage.peak_gb:.2f} GB")


if __name__ == "__main__":
    run_requested(
        {"cath": time_cath, "scope": time_scope, "pdb": time_pdb, "transfer": time_transfer}
    )
