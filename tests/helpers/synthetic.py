"""Random weights, sequences and profiles, for timings and tests that must not need a download."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import normalize

from dctgpu.alignment import layout
from dctgpu.alignment.contact_neighbors import MIN_NEIGHBOR_SEPARATION
from dctgpu.alignment.model import AlignerModel
from dctgpu.alignment.pairwise import PairwiseAligner
from dctgpu.alignment.profiles import PackedProfiles
from dctgpu.alignment.residue_types import AMINO_ACIDS
from dctgpu.core.ragged import compute_offsets, enumerate_pairs, expand_ragged
from dctgpu.core.weights import Weights, get_bundled_weights_path
from dctgpu.esm2.batching import Batch
from dctgpu.esm2.checkpoint import Checkpoint
from dctgpu.esm2.embedding import ModelOutput
from dctgpu.kernels.mea_align import NO_KMER
from dctgpu.pipeline import Pipeline

# A digit for each layer of ESM-2 t30: the number of its heads that have a contact weight.
T30_CONTACT_HEAD_COUNTS = tuple(map(int, "011322220212325235726556677958"))
ESM2_VOCABULARY_SIZE = 33
SYNTHETIC_DOMAIN_LENGTH = 100


def create_random_checkpoint(
    contact_head_counts: Sequence[int] = T30_CONTACT_HEAD_COUNTS,
    width: int = 640,
    head_count: int = 20,
) -> Checkpoint:
    """Return ESM-2 weights with a layer for each of `contact_head_counts`, and `head_count` in each."""
    generator = torch.Generator().manual_seed(0)

    def draw_normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator)

    head_dim = width // head_count
    contact_weights = torch.zeros(len(contact_head_counts), head_count)
    tensors = {"embed_tokens.weight": draw_normal(ESM2_VOCABULARY_SIZE, width)}
    linear_shapes = {f"self_attn.{name}_proj": (width, width) for name in ("q", "k", "v", "out")}
    linear_shapes |= {"fc1": (4 * width, width), "fc2": (width, 4 * width)}
    for layer, contact_head_count in enumerate(contact_head_counts):
        prefix = f"layers.{layer}"
        contact_heads = torch.randperm(head_count, generator=generator)[:contact_head_count]
        contact_weights[layer, contact_heads] = 10.0
        for name, (output_dim, input_dim) in linear_shapes.items():
            tensors[f"{prefix}.{name}.weight"] = draw_normal(output_dim, input_dim) / input_dim**0.5
            tensors[f"{prefix}.{name}.bias"] = draw_normal(output_dim) / 10
        for name in ("self_attn_layer_norm", "final_layer_norm"):
            tensors[f"{prefix}.{name}.weight"] = torch.rand(width, generator=generator) + 0.5
            tensors[f"{prefix}.{name}.bias"] = draw_normal(width) / 10
        exponents = -torch.arange(0, head_dim, 2) / head_dim
        tensors[f"{prefix}.self_attn.rot_emb.inv_freq"] = 1e4**exponents
    tensors["contact_head.regression.weight"] = contact_weights.view(1, -1)
    tensors["contact_head.regression.bias"] = torch.tensor([-4.9])
    return Checkpoint("random", None, tensors)


def save_checkpoint(checkpoint: Checkpoint, directory: Path) -> Path:
    """Write `checkpoint` in Hugging Face's layout, and return `directory`."""
    from safetensors.torch import save_file

    directory.mkdir(parents=True, exist_ok=True)
    save_file(checkpoint.tensors, directory / "model.safetensors")
    (directory / "config.json").write_text('{"token_dropout": true}')
    return directory


def create_random_sequences(lengths: Sequence[int] | np.ndarray, seed: int = 0) -> list[str]:
    """Return a sequence of uniformly drawn amino acids for each of `lengths`."""
    alphabet = np.frombuffer(AMINO_ACIDS.encode(), np.uint8)
    rng = np.random.default_rng(seed)
    return [rng.choice(alphabet, length).tobytes().decode() for length in lengths]


def sample_yeast_lengths(residue_count: int, seed: int = 0) -> np.ndarray:
    """Return lengths that sum to about `residue_count`: log-normal, median 390, mean near 490."""
    rng = np.random.default_rng(seed)
    lengths = rng.lognormal(mean=np.log(390), sigma=0.68, size=residue_count // 100 + 1)
    lengths = lengths.clip(30, 5000).astype(int)
    return lengths[: np.searchsorted(lengths.cumsum(), residue_count) + 1]


def create_random_profiles(lengths: Sequence[int], device: torch.device) -> PackedProfiles:
    """Return a family: noisy versions of one ancestral profile, each with its own deletions."""
    generator = torch.Generator().manual_seed(0)
    sequence_indices, positions = expand_ragged(np.array(lengths))
    residue_count = len(positions)
    deletion_periods = 20 + sequence_indices % 50
    ancestor_rows = torch.from_numpy(positions + positions // deletion_periods)
    ancestor_length = int(ancestor_rows.max()) + 1
    ancestor = torch.randn(ancestor_length, layout.MATCH_FEATURE_DIM, generator=generator)
    noise = torch.randn(residue_count, layout.MATCH_FEATURE_DIM, generator=generator)

    profile = torch.zeros(residue_count, layout.PROFILE_DIM)
    profile[:, layout.MATCH_FEATURE_COLUMNS] = normalize(ancestor[ancestor_rows] + noise)
    profile[:, [layout.SEMIGLOBAL_SELF_SCORE_COLUMN, layout.LOCAL_SELF_SCORE_COLUMN]] = -1
    neighbors = torch.rand(residue_count, layout.CONTACT_NEIGHBOR_DIM, generator=generator)
    # Residues with the same ancestral row have contacts at the same separations.
    min_separations = MIN_NEIGHBOR_SEPARATION + 30 * torch.arange(layout.CONTACT_NEIGHBOR_COUNT)
    neighbors[:, : layout.CONTACT_NEIGHBOR_COUNT] = min_separations + ancestor_rows[:, None] % 7
    profile[:, layout.CONTACT_NEIGHBOR_COLUMNS] = neighbors

    pssm = torch.randn(residue_count, len(AMINO_ACIDS), generator=generator)
    mutations = torch.randint(4, (residue_count,), generator=generator)  # 25% identity
    residue_types = (ancestor_rows + mutations) % len(AMINO_ACIDS)
    return PackedProfiles(
        profile=profile.half().to(device),
        pssm=pssm.half().to(device),
        kmers=torch.full((residue_count, 1), NO_KMER, dtype=torch.int32, device=device),
        residue_types=residue_types.byte().to(device),
        low_complexity_bias=torch.zeros(residue_count, dtype=torch.float16, device=device),
        offsets=compute_offsets(lengths),
    )


def create_random_aligner(
    lengths: Sequence[int], device: torch.device, dtype: torch.dtype
) -> PairwiseAligner:
    """Return an aligner with the bundled weights, for all against all of `create_random_profiles`."""
    profiles = create_random_profiles(lengths, device)
    weights = Weights.read(get_bundled_weights_path("aligner"), "aligner")
    network = AlignerModel.from_tensors(weights.tensors, device).network
    query_indices, target_indices = next(enumerate_pairs(len(lengths), len(lengths)))
    return PairwiseAligner(network, dtype, profiles, profiles, query_indices, target_indices)


class WithSyntheticContacts(Pipeline):
    """Random weights predict no domains, so this adds one every SYNTHETIC_DOMAIN_LENGTH residues."""

    def launch_forward(self, batch: Batch) -> ModelOutput:
        output = super().launch_forward(batch)
        rows = torch.arange(len(batch.protein_index), device=self.device)
        positions = rows - batch.offsets[batch.protein_index]
        to_domain_end = SYNTHETIC_DOMAIN_LENGTH - positions % SYNTHETIC_DOMAIN_LENGTH
        to_protein_end = batch.offsets[batch.protein_index + 1] - rows
        band = output.contact_band.mul_(0.1)[:, :SYNTHETIC_DOMAIN_LENGTH]
        separations = torch.arange(band.shape[1], device=self.device)
        is_in_domain = separations < to_domain_end.minimum(to_protein_end)[:, None]
        # A hash by primes, uniform in [0, 1), that does not depend on the rest of the batch.
        uniform = (positions[:, None] * 7919 + separations * 104729) % 1009 / 1009
        is_contact = is_in_domain & (uniform < 0.06)
        band.copy_(torch.where(is_contact, 1 - 10 * uniform, band))
        return output
