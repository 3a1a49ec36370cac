"""A partition of the nodes into clusters, each with its mean vector."""

import numpy as np
import torch
from numpy.typing import NDArray

from dctgpu.core.ragged import Ints, compute_offsets, expand_ragged, gather_ragged
from dctgpu.kernels.scan import Vectors

SUM_BATCH_SIZE = 1 << 12  # in nodes
MAX_SAMPLED_PAIRS = 64
MAX_PAIRS_PER_NODE = 4  # of the smaller cluster; more of them say little that is new


class Partition:
    """A cluster is named by its lowest node. At first each node is a cluster.

    Attributes:
        labels: The cluster of each node.
        sizes: Each cluster's node count; 0 for a node that names none.
        means: Each cluster's mean vector and score bias. The vector score of two means is the mean
            score of all pairs of their nodes, up to rounding.
    """

    def __init__(self, vectors: Vectors) -> None:
        self._vectors = vectors
        self.labels = np.arange(len(vectors))
        self.means = Vectors(vectors.values.clone(), vectors.bias.clone())
        self._sort_nodes()

    def merge_clusters(self, first: Ints, second: Ints) -> NDArray[np.bool_]:
        """Join the connected components of these pairs. Return a flag for each changed cluster."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        node_count = len(self.labels)
        links = coo_array((np.ones(len(first), bool), (first, second)), (node_count, node_count))
        _, components = connected_components(links, directed=False)
        _, lowest_nodes = np.unique(components, return_index=True)
        self.labels = lowest_nodes[components[self.labels]]
        self._sort_nodes()
        is_changed = np.zeros(node_count, bool)
        is_changed[self.labels[first]] = True
        self._update_means(np.flatnonzero(is_changed))
        return is_changed

    def sample_pairs(self, first: Ints, second: Ints) -> tuple[Ints, Ints, Ints]:
        """Return distinct pairs of nodes between these clusters, after the index of each's clusters."""
        first_sizes = self.sizes[first]
        second_sizes = self.sizes[second]
        counts = MAX_PAIRS_PER_NODE * np.minimum(first_sizes, second_sizes)
        counts = np.minimum(counts, first_sizes * second_sizes).clip(max=MAX_SAMPLED_PAIRS)
        edge_index, steps = expand_ragged(counts)
        # Both clusters advance together, and the second skips a node whenever a pair would repeat.
        skips = steps // np.lcm(first_sizes, second_sizes)[edge_index]
        first_rows = self._offsets[first[edge_index]] + steps % first_sizes[edge_index]
        second_rows = self._offsets[second[edge_index]] + (steps + skips) % second_sizes[edge_index]
        return edge_index, self._sorted_nodes[first_rows], self._sorted_nodes[second_rows]

    def _sort_nodes(self) -> None:
        self.sizes = np.bincount(self.labels, minlength=len(self.labels))
        self._offsets = compute_offsets(self.sizes)
        self._sorted_nodes = np.argsort(self.labels, kind="stable")

    def _update_means(self, clusters: Ints) -> None:
        rows, _ = gather_ragged(self._offsets, clusters)
        nodes = torch.from_numpy(self._sorted_nodes[rows])
        sizes = torch.from_numpy(self.sizes[clusters])
        cluster_index = torch.repeat_interleave(sizes)
        values = self._vectors.values
        sums = torch.zeros(len(clusters), values.shape[1], dtype=torch.int32)
        for index, batch in zip(
            cluster_index.split(SUM_BATCH_SIZE), nodes.split(SUM_BATCH_SIZE), strict=True
        ):
            sums.index_add_(0, index, values.index_select(0, batch).int())
        bias_sums = torch.zeros_like(sizes)
        bias_sums.index_add_(0, cluster_index, self._vectors.bias[nodes].long())
        labels = torch.from_numpy(clusters)
        self.means.bias[labels] = (bias_sums // sizes).int()
        for batch in torch.arange(len(clusters)).split(SUM_BATCH_SIZE):
            means = sums[batch] / sizes[batch, None]
            self.means.values[labels[batch]] = means.round_().to(torch.int8)
