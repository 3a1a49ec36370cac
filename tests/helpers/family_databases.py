"""Databases of proteins whose domains are drawn from synthetic families. No model runs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dctgpu.alignment.residue_types import AMINO_ACIDS
from dctgpu.core.config import DCTDOMAIN_CONFIG, VECTOR_NORM
from dctgpu.core.proteins import PROFILE_COLUMN, SCORE_BIAS_ARRAY, Proteins
from dctgpu.core.ragged import compute_offsets
from dctgpu.core.weights import Weights, get_bundled_weights_path
from dctgpu.database.compact import ChunkContents, write_new_database
from dctgpu.database.records import RECORD_SCHEMA, compute_record_keys
from dctgpu.heads.profile import NEUTRAL_CODE
from dctgpu.heads.structure import STRUCTURE_DIM

DOMAIN_LENGTH = 40
FINGERPRINT_DIM = 480


class Domain(NamedTuple):
    sequence: str
    vector: np.ndarray  # of unit length
    is_disordered: bool = False


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def quantize(vectors):
    return (VECTOR_NORM * normalize(vectors)).round().clip(-127, 127).astype(np.int8)


def create_domain(rng):
    sequence = "".join(rng.choice(list(AMINO_ACIDS), DOMAIN_LENGTH))
    return Domain(sequence, normalize(rng.normal(size=STRUCTURE_DIM)))


def create_relative(parent, rng, cosine=0.97, identity=0.8):
    """Return a domain with about this cosine and sequence identity to `parent`."""
    random = create_domain(rng)
    is_kept = rng.random(DOMAIN_LENGTH) < identity
    sequence = "".join(np.where(is_kept, list(parent.sequence), list(random.sequence)))
    vector = cosine * parent.vector + np.sqrt(1 - cosine**2) * random.vector
    return parent._replace(sequence=sequence, vector=normalize(vector))


def create_families(family_count, size, seed=0, **similarity):
    """Return proteins of one domain, with the ids `FAMILY.MEMBER`."""
    rng = np.random.default_rng(seed)
    parents = [create_domain(rng) for _ in range(family_count)]
    return {
        f"{family}.{member}": [create_relative(parent, rng, **similarity)]
        for family, parent in enumerate(parents)
        for member in range(size)
    }


def write_family_database(path, proteins, split_segments=True):
    """Store `proteins`, a list of domains for each id.

    Without `split_segments`, only whole chains have vectors.
    """
    rows = []
    vectors = []
    sizes = []
    for protein_id, domains in proteins.items():
        sequence = "".join(domain.sequence for domain in domains)
        starts = range(0, len(sequence), DOMAIN_LENGTH)
        intervals = [f"{start + 1}-{start + DOMAIN_LENGTH}" for start in starts]
        segment_domains = domains if split_segments and len(domains) > 1 else []
        vectors += [domain.vector for domain in segment_domains]
        vectors.append(sum(domain.vector for domain in domains))
        sizes += [DOMAIN_LENGTH] * len(segment_domains) + [len(sequence)]
        (id_key,), (record_key,) = compute_record_keys([protein_id], [sequence])
        values = protein_id, "", sequence, len(sequence), id_key, record_key
        ordered = [
            text
            for text, domain in zip(intervals, domains, strict=True)
            if not domain.is_disordered
        ]
        rows.append(
            dict(zip(RECORD_SCHEMA.names, values, strict=True))
            | {
                "segments": [*intervals[: len(segment_domains)], f"1-{len(sequence)}"],
                "domains": ordered,
                "boundary_confidence": [1.0] * (len(ordered) - 1),
                PROFILE_COLUMN: bytes([NEUTRAL_CODE]) * len(sequence),
            }
        )
    schema = pa.schema(
        [
            *RECORD_SCHEMA,
            ("segments", pa.list_(pa.string())),
            ("domains", pa.list_(pa.string())),
            ("boundary_confidence", pa.list_(pa.float32())),
            (PROFILE_COLUMN, pa.binary()),
        ]
    )
    arrays = {
        "size": np.array(sizes, np.int32),
        "dct": np.zeros((len(sizes), FINGERPRINT_DIM), np.int8),
        "structure": quantize(np.array(vectors)),
        SCORE_BIAS_ARRAY: np.zeros(len(sizes), np.int32),
    }
    offsets = compute_offsets([len(row["segments"]) for row in rows])
    contents = ChunkContents(Proteins(pa.Table.from_pylist(rows, schema), offsets, arrays))
    head = Weights.read(get_bundled_weights_path("structure"), "structure")
    write_new_database(path, replace(DCTDOMAIN_CONFIG, head=head.digest), head, [contents])
    return path
