"""`annotate` on E. coli against SCOPe40, beside MMseqs2 on the same reference.

python -m bench.annotation_accuracy [tuning test shuffled yeast boundaries]

By sorted id, the even proteins are the tuning half and the odd ones the test half.
"""

import random
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import dctgpu
from bench.annotation_references import (
    build_coiled_coil_reference,
    build_scope_reference,
    read_all_scope_labels,
    write_scope_reference_fasta,
)
from bench.datasets import DATA, YEAST_FASTA, read_tsv, write_fasta
from bench.metrics import truncate_label
from bench.model_outputs import build_from_outputs
from bench.peers import read_mmseqs_rows
from bench.reporting import print_figures, run_requested
from dctgpu.formats.annotation_columns import DISORDERED, UNANNOTATED
from tests.helpers.datasets import read_sequences
from tests.helpers.support import list_residues

ECOLI_FASTA = DATA / "pfam" / "ecoli.fa.gz"
DEFAULT_EVALUE = 0.01
STRICT_EVALUE = 0.001
MIN_CLOSE_IDENTITY = 0.9
MIN_CLOSE_LENGTH = 40  # a shorter match is not a domain
MAX_OVERLAP_FRACTION = 0.3  # of a hit of MMseqs2, with better ones
SHUFFLED_COUNT = 300
CHAIN_STRIDE = 2  # the other chains' domains stay in the reference, as relatives


class Feature(NamedTuple):
    residues: frozenset[int]
    label: str
    evalue: float = 0
    identity: float = 0


Features = Mapping[str, list[Feature]]  # by protein


def read_half(index: int) -> dict[str, str]:
    return dict(sorted(read_sequences(ECOLI_FASTA).items())[index::2])


@cache
def run_mmseqs_annotation() -> Features:
    """Return each protein's best hits that do not overlap, labeled by superfamily."""
    labels = read_all_scope_labels()
    options = ["-s", "7.5", "-e", str(DEFAULT_EVALUE)]
    features = defaultdict(list)
    for row in read_mmseqs_rows(ECOLI_FASTA, write_scope_reference_fasta(), *options):
        residues = frozenset(range(int(row[6]) - 1, int(row[7])))
        claimed = frozenset().union(*(feature.residues for feature in features[row[0]]))
        if len(residues & claimed) <= MAX_OVERLAP_FRACTION * len(residues):
            label = truncate_label(labels[row[1]], 3)
            features[row[0]].append(Feature(residues, label, float(row[10]), float(row[2])))
    return features


def read_curated_features() -> dict[str, Features]:
    """Return ECOD's domains by X-group, and Pfam's hits by clan, or else by family."""
    ecod = defaultdict(list)
    for row in read_tsv(DATA / "pfam" / "ecoli_ecod.tsv"):
        residues = frozenset(list_residues(row["range"]))
        ecod[row["id"]].append(Feature(residues, truncate_label(row["ecod"], 1)))
    pfam = defaultdict(list)
    for row in read_tsv(DATA / "pfam" / "ecoli_pfam.tsv"):
        residues = frozenset(range(int(row["start"]) - 1, int(row["end"])))
        pfam[row["id"]].append(Feature(residues, row["pfam" if row["clan"] == "NA" else "clan"]))
    return {"ECOD": ecod, "Pfam": pfam}


def list_overlapping_labels(feature: Feature, others: Iterable[Feature]) -> set[str]:
    """Return the labels of `others` that share half of the shorter one's residues."""
    return {
        other.label
        for other in others
        if 2 * len(other.residues & feature.residues)
        >= min(len(other.residues), len(feature.residues))
    }


def map_labels_to_groups(curated: Features) -> dict[str, set[str]]:
    """Return the curated groups under MMseqs2's hits to each superfamily, and to each fold."""
    groups = defaultdict(set)
    for name, features in run_mmseqs_annotation().items():
        for feature in features:
            if feature.evalue <= STRICT_EVALUE:
                overlapping = list_overlapping_labels(feature, curated[name])
                groups[feature.label] |= overlapping
                groups[truncate_label(feature.label, 2)] |= overlapping
    return groups


def list_verdicts(domains: Features) -> list[tuple[str, Feature, dict[str, bool]]]:
    """Return each labeled domain, and whether each source that can check it agrees."""
    curated = read_curated_features()
    groups = {source: map_labels_to_groups(features) for source, features in curated.items()}
    verdicts = []
    for name, features in domains.items():
        for feature in features:
            agreement = {}
            for source in curated:
                found = list_overlapping_labels(feature, curated[source][name])
                if found and (expected := groups[source].get(feature.label)):
                    agreement[source] = bool(found & expected)
            verdicts.append((name, feature, agreement))
    return verdicts


def print_contradictions(domains: Features) -> None:
    verdicts = [agreement for _, _, agreement in list_verdicts(domains)]
    for source in ("ECOD", "Pfam"):
        values = [not agreement[source] for agreement in verdicts if source in agreement]
        print_figures(
            f"of {len(values):,} labels that {source} checks, contradicted", np.mean(values)
        )
    values = [not any(agreement.values()) for agreement in verdicts if agreement]
    title = f"of {len(values):,} in {len(verdicts):,} that either checks, supported by neither"
    print_figures(title, np.mean(values))


def find_best_overlap(feature: Feature, others: Iterable[Feature]) -> Feature:
    missing = Feature(frozenset(), UNANNOTATED)
    return max([missing, *others], key=lambda other: len(other.residues & feature.residues))


def print_agreement(title: str, hits: Iterable[tuple[str, Feature]], domains: Features) -> None:
    is_same = [find_best_overlap(hit, domains[name]).label == hit.label for name, hit in hits]
    print_figures(f"{title}: same superfamily, {sum(is_same)} of {len(is_same)}", np.mean(is_same))


def compute_mean_iou(domains: Features, curated: Features) -> float:
    """Return the mean over `curated` of the IoU with the best overlapping one of `domains`."""
    ious = []
    for name, features in curated.items():
        for expected in features:
            found = find_best_overlap(expected, domains[name]).residues
            ious.append(len(found & expected.residues) / len(found | expected.residues))
    return float(np.mean(ious))


def collect_domains(rows: Iterable[dict]) -> Features:
    domains = defaultdict(list)
    for row in rows:
        residues = frozenset(list_residues(row["query_domain"]))
        domains[row["query"]].append(Feature(residues, row["label"]))
    return domains


def measure_half(index: int) -> None:
    sequences = read_half(index)
    proteins = build_from_outputs(write_fasta(f"ecoli_half{index}", sequences.items()))
    reference = build_scope_reference()
    rows = dctgpu.annotate(proteins, reference).to_pylist()
    labeled_rows = [row for row in rows if row["label"] not in (DISORDERED, UNANNOTATED)]
    labeled = collect_domains(labeled_rows)
    mmseqs = {name: run_mmseqs_annotation()[name] for name in sequences}
    hits = [(name, hit) for name, features in mmseqs.items() for hit in features]

    close_hits = [
        (name, hit)
        for name, hit in hits
        if hit.identity >= MIN_CLOSE_IDENTITY and len(hit.residues) >= MIN_CLOSE_LENGTH
    ]
    print_agreement("90% identical", close_hits, labeled)
    strict_hits = [(name, hit) for name, hit in hits if hit.evalue <= STRICT_EVALUE]
    print_agreement("MMseqs2 at E <= 0.001", strict_hits, labeled)

    sizes = np.array([len(list_residues(row["query_domain"])) for row in labeled_rows])
    aligned_count = sizes @ [row["query_coverage"] for row in labeled_rows]
    mmseqs_count = len({(name, residue) for name, hit in hits for residue in hit.residues})
    counts = np.array([sizes.sum(), aligned_count, mmseqs_count])
    total_count = sum(map(len, sequences.values()))
    print_figures("residues: labeled / aligned / by MMseqs2", *counts / total_count)
    print_contradictions(labeled)

    ecod = read_curated_features()["ECOD"]
    print_ious("ECOD", proteins, rows, {name: ecod[name] for name in sequences})


def print_ious(source: str, proteins: Path, rows: list[dict], curated: Features) -> None:
    """`rows` are those of `annotate` for `proteins`."""
    refined = collect_domains(row for row in rows if row["label"] != DISORDERED)
    unrefined = collect_domains(
        {"query": row["id"], "query_domain": text, "label": ""}
        for row in dctgpu.domains(proteins).to_pylist()
        for text in filter(None, row["domains"].split(";"))
    )
    ious = [compute_mean_iou(found, curated) for found in (refined, unrefined)]
    print_figures(f"IoU with the domains of {source}: annotate / domains", *ious)


def measure_boundaries() -> None:
    """Annotate multi-domain chains with a `val` domain against SCOPe40 without their own domains."""
    directory = DATA / "scope40_chains"
    rows = read_tsv(directory / "domains.tsv")
    domain_counts = Counter(row["chain"] for row in rows)
    val_chains = {row["chain"] for row in rows if row["split"] == "val"}
    names = sorted(name for name in val_chains if domain_counts[name] > 1)[::CHAIN_STRIDE]
    sequences = read_sequences(directory / "chains.fa.gz")
    proteins = build_from_outputs(
        write_fasta("chain_sample", ((name, sequences[name]) for name in names))
    )
    rows = [row for row in rows if row["chain"] in names]
    curated = defaultdict(list)
    for row in rows:
        curated[row["chain"]].append(Feature(frozenset(list_residues(row["range"])), row["sccs"]))
    with tempfile.TemporaryDirectory() as temporary_directory:
        reference = Path(temporary_directory) / "reference.dctdb"
        dctgpu.subset(build_scope_reference(), reference, exclude=[row["id"] for row in rows])
        print_ious("SCOPe", proteins, dctgpu.annotate(proteins, reference).to_pylist(), curated)


def measure_shuffled() -> None:
    rng = random.Random(0)
    records = list(read_half(1).items())[:SHUFFLED_COUNT]
    shuffled = [(name, "".join(rng.sample(text, len(text)))) for name, text in records]
    proteins = build_from_outputs(write_fasta("ecoli_shuffled", shuffled))
    for evalue in (DEFAULT_EVALUE, 1):
        table = dctgpu.annotate(proteins, build_scope_reference(), evalue=evalue)
        domains = table.filter(np.array(table["label"]) != DISORDERED)
        label_count = len(domains) - domains["target"].null_count
        title = f"{label_count} labels at E <= {evalue}: for each domain / protein"
        print_figures(title, label_count / len(domains), label_count / SHUFFLED_COUNT)


def print_yeast_rows(reference: Path) -> None:
    records = read_sequences(YEAST_FASTA).items()
    selected = [record for record in records if record[0].endswith(("UBI4P_YEAST", "USO1_YEAST"))]
    proteins = build_from_outputs(write_fasta("ubi4_uso1", selected))
    columns = "domain_id,query_domain,label,label_name,target,evalue"
    for row in dctgpu.annotate(proteins, reference, columns=columns).to_pylist():
        print(*row.values(), sep="\t")


def measure_yeast() -> None:
    """SCOPe40 has no tropomyosin, but CATH's coiled coils do."""
    print_yeast_rows(build_scope_reference())
    print_yeast_rows(build_coiled_coil_reference())


if __name__ == "__main__":
    run_requested(
        {
            "tuning": partial(measure_half, 0),
            "test": partial(measure_half, 1),
            "shuffled": measure_shuffled,
            "yeast": measure_yeast,
            "boundaries": measure_boundaries,
        }
    )
