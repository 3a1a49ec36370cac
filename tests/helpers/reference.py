"""The DCTdomain method on stock fair-esm, numpy and scipy: the tests' oracle and a speed baseline.

Its constants are the published ones. They are not imported, so that a change in dctgpu is detected.
"""

import numpy as np
import torch
from esm import Alphabet
from esm.model.esm2 import ESM2
from scipy.fft import dct, idct

from dctgpu.esm2.checkpoint import Checkpoint
from dctgpu.esm2.tokenizer import MASK_CHARACTER

WINDOW_OVERLAP = 200
MIN_CONTACT_SEPARATION = 5
WEIGHT_SCALE = 100  # the edge weight of a contact with probability 1
MIN_DOMAIN_LENGTH = 22
MIN_TERMINUS_LENGTH = 10  # residues before and after the inner interval of a double cut
SINGLE_CUT_THRESHOLD = 0.08
DOUBLE_CUT_THRESHOLD = 0.07
INVALID_CUT_SCORE = 2
FINGERPRINT_SHAPE = (3, 80)  # positions and channels, for each layer

Domain = list[int]  # residues from 0, in the domain's order


def load_fair_esm(checkpoint: Checkpoint) -> ESM2:
    """Return the stock model with these weights. Its language-model head keeps random ones."""
    tensors = checkpoint.tensors
    head_count = tensors["contact_head.regression.weight"].numel() // checkpoint.depth
    width = tensors["embed_tokens.weight"].shape[1]
    model = ESM2(checkpoint.depth, width, head_count, Alphabet.from_architecture("ESM-1b"))
    missing = model.load_state_dict(tensors, strict=False).missing_keys
    assert all(key.startswith(("lm_head", "emb_layer_norm_after")) for key in missing), missing
    return model.eval()


@torch.no_grad()
def embed(
    model: ESM2, sequence: str, layers: tuple[int, ...], window: int = 500
) -> tuple[np.ndarray, np.ndarray]:
    """Return (layers, residues, width) embeddings and the contact map, averaged over windows."""
    length = len(sequence)
    device = model.embed_tokens.weight.device
    embeddings = np.zeros((len(layers), length, model.embed_dim), np.float32)
    contacts = np.zeros((length, length), np.float32)
    window_counts = np.zeros((length, length), np.uint8)
    for start in range(0, length, window - WINDOW_OVERLAP):
        span = slice(start, start + window)
        if start > 0 and len(sequence[span]) <= WINDOW_OVERLAP:
            break
        text = sequence[span].replace(MASK_CHARACTER, "<mask>")
        _, _, tokens = model.alphabet.get_batch_converter()([("", text)])
        result = model(tokens.to(device), repr_layers=layers, return_contacts=True)
        embeddings[:, span] += np.stack(
            [result["representations"][layer][0, 1:-1].cpu() for layer in layers]
        )
        contacts[span, span] += result["contacts"][0].cpu().numpy()
        window_counts[span, span] += 1
    return embeddings / window_counts.diagonal()[:, None], contacts / np.maximum(window_counts, 1)


def build_contact_graph(contacts: np.ndarray, contacts_per_residue: float = 2.6) -> np.ndarray:
    """Return the upper triangular integer weights of the top contacts and the sequence neighbors."""
    length = len(contacts)
    rows, columns = np.triu_indices(length, MIN_CONTACT_SEPARATION)
    order = np.argsort(-contacts[rows, columns], kind="stable")
    top_indices = order[: int(contacts_per_residue * length)]
    top_pairs = (rows[top_indices], columns[top_indices])
    graph = sum(WEIGHT_SCALE * np.eye(length, k=offset, dtype=np.int64) for offset in (1, 2, 3))
    graph[top_pairs] = WEIGHT_SCALE * contacts[top_pairs].astype(float) + 0.5  # rounds half up
    return graph


def _compute_cut_score(cut_weight, total_weight, first_weight, second_weight):
    """In float32 and in this order of operations, so that ties are those of dctgpu."""
    numerator = cut_weight.astype(np.float32) * total_weight.astype(np.float32)
    return numerator / first_weight.astype(np.float32) / second_weight.astype(np.float32)


def _score_cuts(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores of all single cuts [c] and double cuts [i, j] of upper triangular `edges`."""
    length = len(edges)
    # table[start, stop] is the weight of the edges among the residues start to stop - 1.
    table = np.pad(edges, ((0, 3), (1, 0)))[::-1].cumsum(0)[::-1].cumsum(1)
    total = table[0, length]

    cuts = np.arange(length)
    left = table[0, cuts]
    right = table[cuts, length]
    with np.errstate(all="ignore"):
        single_scores = _compute_cut_score(
            total - left - right, total, left, right + edges[0].sum()
        )
    is_valid_single = (cuts >= 2) & (cuts <= length - 2) & np.isfinite(single_scores)

    i = cuts[:, None]
    j = cuts[None, :]
    inner = table[i, j + 1]
    cross = table[0, j + 1] - table[0, i] + table[i + 1, length] - table[j + 2, length] - 2 * inner
    outer = total - cross - inner
    with np.errstate(all="ignore"):
        double_scores = _compute_cut_score(cross, total, outer, inner)
    is_valid_double = (i >= MIN_TERMINUS_LENGTH) & (j < length - MIN_TERMINUS_LENGTH)
    is_valid_double &= (j - i + 1 >= MIN_DOMAIN_LENGTH) & (inner > 0) & (outer > 0)
    return (
        np.where(is_valid_single, single_scores, INVALID_CUT_SCORE),
        np.where(is_valid_double, double_scores, INVALID_CUT_SCORE),
    )


def reccut(graph: np.ndarray, residues: Domain | None = None) -> list[Domain]:
    """Return the RecCut domains of `residues`, which are by default all nodes of `graph`."""
    residues = list(range(len(graph))) if residues is None else residues
    if len(residues) < 2 * MIN_DOMAIN_LENGTH:
        return [residues]
    edges = graph[np.ix_(residues, residues)]
    single_scores, double_scores = _score_cuts(np.triu(edges + edges.T))
    if single_scores.min() - SINGLE_CUT_THRESHOLD <= double_scores.min() - DOUBLE_CUT_THRESHOLD:
        cut = single_scores.argmin()
        is_accepted = single_scores.min() <= SINGLE_CUT_THRESHOLD
        children = [residues[:cut], residues[cut:]]
    else:
        first_cut, second_cut = divmod(double_scores.argmin(), len(residues))
        is_accepted = double_scores.min() <= DOUBLE_CUT_THRESHOLD
        children = [residues[second_cut:] + residues[:first_cut], residues[first_cut:second_cut]]
    if not is_accepted or min(map(len, children)) < MIN_DOMAIN_LENGTH:
        return [residues]
    return [domain for child in children for domain in reccut(graph, child)]


def _resample_and_scale(values: np.ndarray, size: int, axis: int) -> np.ndarray:
    """Keep the `size` lowest DCT frequencies along `axis`, and scale each result to 0..1."""
    coefficients = dct(values, norm="ortho", axis=axis).take(range(size), axis)
    resampled = idct(coefficients, norm="ortho", axis=axis)
    return (resampled - resampled.min(axis, keepdims=True)) / np.ptp(resampled, axis, keepdims=True)


def compute_fingerprint(embeddings: np.ndarray, domain: Domain) -> np.ndarray:
    """Return the flat int8 DCT fingerprint of `domain`. embeddings: (layers, residues, width)."""
    position_count, channel_count = FINGERPRINT_SHAPE
    values = _resample_and_scale(embeddings[:, domain], position_count, axis=1)
    values = _resample_and_scale(values, channel_count, axis=2)
    return (values * np.iinfo(np.int8).max).astype(np.int8).ravel()
