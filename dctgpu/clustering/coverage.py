"""Whether two whole proteins cover each other, so that a shared domain does not join them.

A domain is matched if its vector is near that of some domain of the other protein. Unlike the span
of a local alignment, this also holds for remote homologs.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from dctgpu.clustering.members import ARRAY_NAMES, Members
from dctgpu.core.proteins import RESIDUE_COLUMNS, Proteins
from dctgpu.core.ragged import Ints, compute_list_indices, compute_offsets, gather_ragged
from dctgpu.database.reader import Database
from dctgpu.kernels.best_pairs import best_pairs
from dctgpu.kernels.scan import Vectors
from dctgpu.retrieval.domain_vectors import extract_learned_domains
from dctgpu.retrieval.top_k import create_unbiased_vectors
from dctgpu.retrieval.vector_space import STRUCTURE

MIN_LENGTH_RATIO = 0.55  # above a half, so that a protein does not cover two copies of itself
MIN_DOMAIN_COSINE = 0.3
MIN_MATCHED_FRACTION = 0.85  # of each protein's residues in domains


@dataclass(frozen=True)
class Coverage:
    """Protein `p` has the domains `offsets[p]:offsets[p + 1]`: those that have a vector."""

    members: Members
    offsets: Ints
    vectors: Vectors
    sizes: Ints

    @staticmethod
    def read(database: Database, members: Members) -> "Coverage":
        """`members` are the proteins of `database`."""
        counts = []
        values = []
        sizes = []
        for block in database.stream(None, ARRAY_NAMES):
            names = [name for name in block.table.column_names if name not in RESIDUE_COLUMNS]
            proteins = Proteins(block.table.select(names), block.offsets, block.arrays)
            arrays = extract_learned_domains(proteins).arrays
            has_vector = arrays["structure"].any(1)
            domain_counts = np.asarray(pc.list_value_length(proteins.get_domains()))
            protein_index = compute_list_indices(domain_counts)
            counts.append(np.bincount(protein_index[has_vector], minlength=len(proteins)))
            values.append(arrays["structure"][has_vector])
            sizes.append(arrays["size"][has_vector])
        vectors = create_unbiased_vectors(torch.from_numpy(np.concatenate(values)))
        offsets = compute_offsets(np.concatenate(counts))
        return Coverage(members, offsets, vectors, np.concatenate(sizes))

    def check_pairs(self, first: Ints, second: Ints) -> NDArray[np.bool_]:
        """Return for each pair of nodes whether each covers the other."""
        lengths = np.stack([self.members.lengths[first], self.members.lengths[second]])
        is_covered = lengths.min(0) >= MIN_LENGTH_RATIO * lengths.max(0)
        proteins = self.members.node_members[np.stack([first, second])]
        counts = self.offsets[proteins + 1] - self.offsets[proteins]
        # Otherwise the whole chains' vectors have compared the only domains.
        (rows,) = (is_covered & (counts.min(0) > 0) & (counts.max(0) > 1)).nonzero()
        queries, targets = proteins[:, rows]
        is_covered[rows] = self._check_queries(queries, targets)
        is_covered[rows] &= self._check_queries(targets, queries)
        return is_covered

    def _check_queries(self, queries: Ints, targets: Ints) -> NDArray[np.bool_]:
        domains, domain_offsets = gather_ragged(self.offsets, queries)
        pair_index = compute_list_indices(np.diff(domain_offsets))
        target = targets[pair_index]
        ranges = np.stack([domains, domains + 1, self.offsets[target], self.offsets[target + 1]], 1)
        distance = best_pairs(self.vectors, self.vectors, torch.from_numpy(ranges), "dot")[:, 2]
        is_matched = STRUCTURE.compute_scores(distance).numpy() >= MIN_DOMAIN_COSINE
        sizes = self.sizes[domains]
        matched_sizes = np.bincount(pair_index, sizes * is_matched)
        return matched_sizes >= MIN_MATCHED_FRACTION * np.bincount(pair_index, sizes)
