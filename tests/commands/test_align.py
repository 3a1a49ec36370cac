"""`align` with the real model."""

import gzip
import random
import re

import pytest

import dctgpu
from dctgpu.core.weights import Weights, exclude_prefix, get_bundled_weights_path
from tests.helpers.support import CPU, PROTEINS, parse_tsv
from tests.helpers.synthetic import create_random_sequences

GLOBIN = PROTEINS["HBB_LITCT"]
REMOTE_GLOBIN = PROTEINS["P91600_CHITU"]
THIOREDOXIN = PROTEINS["V5L2Z1_9VIRU"]
KINASE = PROTEINS["KAD_TREPA"]
CYTOCHROME = PROTEINS["CYC23_RHOCR"]


def write_fasta(path, **sequences):
    path.write_text("".join(f">{name}\n{sequence}\n" for name, sequence in sequences.items()))
    return path


def align_targets(directory, query, targets, **options):
    """Align the sequence `query` with each of the dictionary `targets`; return the rows by id."""
    query_path = write_fasta(directory / "query.fa", query=query)
    target_path = write_fasta(directory / "targets.fa", **targets)
    table = dctgpu.align(query_path, target_path, runtime=CPU, **options)
    return {row["target"]: row for row in table.to_pylist()}


@pytest.fixture
def without_masked_flanks(monkeypatch):
    """Embed each sequence once, as a longer protein is. That more than halves a test's time."""
    monkeypatch.setattr("dctgpu.alignment.flanks.MAX_FLANKED_LENGTH", 0)


@pytest.mark.usefixtures("without_masked_flanks")
def test_low_complexity_tails_do_not_make_unrelated_proteins_significant(tmp_path):
    rng = random.Random(1)

    def write_with_tails(name, sequence):
        tails = ["".join(rng.choices(alphabet, k=80)) for alphabet in ("Q", "NNQS", "SSPPEEKGATQ")]
        tails.append("GGGS" * 12)
        records = {f"tail{index}": sequence + tail for index, tail in enumerate(tails)}
        return write_fasta(tmp_path / name, **records)

    queries = write_with_tails("queries.fa", GLOBIN)

    def align_equal_tails(targets, **options):
        pairs = [(f"tail{index}", f"tail{index}") for index in range(4)]
        return dctgpu.align(queries, targets, pairs=pairs, runtime=CPU, **options).to_pydict()

    unrelated = align_equal_tails(write_with_tails("unrelated.fa", THIOREDOXIN))
    assert max(unrelated["bits"]) < 8
    assert max(unrelated["confidence"]) < 0.2
    homologs = align_equal_tails(write_with_tails("homologs.fa", REMOTE_GLOBIN))
    assert min(homologs["bits"]) > 40
    identical = align_equal_tails(queries, local=True)
    assert min(identical["alignment_length"]) > len(GLOBIN) + 40
    assert min(identical["identity"]) == 1


def test_random_coiled_coils_are_unrelated_but_low_complexity_duplicates_are_related(tmp_path):
    rng = random.Random(0)
    heptad_alphabets = ["LIVN", "EKQAS", "EKQAR", "LLLA", "EKQ", "EKRSN", "EKQ"]

    def draw_coil():
        return "".join(rng.choice(alphabet) for alphabet in heptad_alphabets * 25)

    basic = "MRAKWRKKRTRRLKRKRRKVRARSK"
    path = write_fasta(tmp_path / "a.fa", a=draw_coil(), b=draw_coil(), c=basic, d=basic)
    coils, duplicates = dctgpu.align(path, pairs=[("a", "b"), ("c", "d")], runtime=CPU).to_pylist()
    assert coils["bits"] < 8
    assert duplicates["confidence"] > 0.5


def test_only_homologs_get_confident_alignments(tmp_path):
    targets = {
        "identical": GLOBIN,
        "deletion": GLOBIN[:50] + GLOBIN[56:],
        "remote": REMOTE_GLOBIN,
        "unrelated": THIOREDOXIN,
    }
    rows = align_targets(tmp_path, GLOBIN, targets)
    assert list(rows) == list(targets)
    assert rows["identical"]["identity"] == 1
    assert rows["identical"]["alignment_length"] >= len(GLOBIN) - 2
    assert rows["deletion"]["identity"] > 0.9
    assert rows["deletion"]["query_end"] - rows["deletion"]["target_end"] == 6
    assert rows["remote"]["identity"] < 0.3
    assert rows["remote"]["bits"] > 40
    assert rows["remote"]["confidence"] > 0.6
    assert rows["unrelated"]["bits"] < 8
    assert rows["unrelated"]["confidence"] < 0.2


@pytest.mark.usefixtures("without_masked_flanks")
@pytest.mark.parametrize("local", [False, True])
def test_gaps_between_near_duplicates_are_exact(tmp_path, local):
    targets = {
        f"deletion{start}": KINASE[:start] + KINASE[start + 10 :] for start in (23, 60, 97, 171)
    }
    targets["insertion"] = KINASE[:140] + THIOREDOXIN + KINASE[140:]
    rows = align_targets(tmp_path, KINASE, targets, local=local)
    for name, sequence in targets.items():
        assert rows[name]["mismatches"] == 0
        assert rows[name]["gap_openings"] == 1
        assert rows[name]["alignment_length"] == max(len(sequence), len(KINASE))


def test_exact_fragments_are_related_to_their_protein(tmp_path):
    spans = {"long": slice(14, 74), "short": slice(40, 70)}
    fragments = {name: CYTOCHROME[span] for name, span in spans.items()}
    rows = align_targets(tmp_path, CYTOCHROME, fragments)
    for name, span in spans.items():
        assert rows[name]["query_start"] == span.start + 1
        assert rows[name]["cigar"] == f"{span.stop - span.start}M"
        assert rows[name]["bits"] > 40
        assert rows[name]["confidence"] > 0.9


@pytest.mark.usefixtures("without_masked_flanks")
def test_a_random_flank_does_not_cost_a_fragment_its_bits(tmp_path):
    fragment = KINASE[130:200]
    (flank,) = create_random_sequences([50])
    rows = align_targets(
        tmp_path, KINASE, {"alone": fragment, "flanked": flank + fragment}, local=True
    )
    assert rows["alone"]["bits"] > 140
    assert rows["flanked"]["bits"] == pytest.approx(rows["alone"]["bits"], rel=0.05)
    assert rows["flanked"]["identity"] > 0.9
    assert rows["flanked"]["query_end"] == 200


def test_output_formats_agree_for_a_pair_list(cli, tmp_path):
    path = write_fasta(tmp_path / "a.fa", a=GLOBIN, b=THIOREDOXIN, c=REMOTE_GLOBIN)
    (tmp_path / "pairs").write_text("a c\n")

    def run_align(*options):
        exit_code, output, _ = cli("align", path, "--pairs", tmp_path / "pairs", *options)
        assert exit_code == 0
        return output

    (row,) = parse_tsv(run_align())
    expected_fasta = f">a\n{row['query_aln']}\n>c\n{row['target_aln']}\n"
    assert run_align("--format", "fasta") == expected_fasta
    run_align("-o", tmp_path / "out.fa.gz")
    assert gzip.decompress((tmp_path / "out.fa.gz").read_bytes()).decode() == expected_fasta
    query_lines = re.findall(r"^query +\d+ (\S+)", run_align("--format", "blocks"), re.M)
    assert "".join(query_lines) in row["query_aln"]
    assert len("".join(query_lines)) == int(row["alignment_length"])


def test_one_file_gives_each_pair_once_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("dctgpu.commands.align.ALIGNMENT_BATCH_RESIDUES", 30)
    path = write_fasta(tmp_path / "a.fa", a=GLOBIN[:10], b=GLOBIN[:11], c=GLOBIN[:12])
    tables = dctgpu.stream_align(path, runtime=CPU)
    pairs = [[row["query"] + row["target"] for row in table.to_pylist()] for table in tables]
    assert pairs == [["ab", "ac"], ["bc"]]


def test_too_long_a_pair_is_rejected_before_the_model_loads(cli, tmp_path):
    path = write_fasta(tmp_path / "a.fa", a="W" * 7000, b="K" * 7000)
    exit_code, _, message = cli("align", path, "--model", "none")
    assert exit_code == 1
    assert "a and b are too long" in message


def test_weights_without_a_pssm_probe_are_rejected(tmp_path):
    weights = Weights.read(get_bundled_weights_path("aligner"), "aligner")
    tensors = exclude_prefix(weights.tensors, "preferences")
    path = tmp_path / "outdated.safetensors"
    path.write_bytes(Weights.from_tensors(tensors, weights.kind, weights.model_digest).data)
    with pytest.raises(dctgpu.ModelError, match="train it again"):
        align_targets(tmp_path, GLOBIN, {"target": GLOBIN}, aligner=path)
