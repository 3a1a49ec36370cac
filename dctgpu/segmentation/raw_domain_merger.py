"""The domain model of the heads of database formats 2 to 4, which only merges RecCut domains.

A database keeps its head as it grows, so this runs such heads. Nothing trains one.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from dctgpu.core.config import COSINE_SCALE
from dctgpu.core.proteins import SCORE_BIAS_ARRAY
from dctgpu.core.weights import Tensors
from dctgpu.esm2.batching import Batch
from dctgpu.segmentation.contact_batch import gather_windows
from dctgpu.segmentation.contacts import Graph
from dctgpu.segmentation.domain_graph import DomainGraph, GraphSignals, agglomerate
from dctgpu.segmentation.domain_model import DomainAssignment
from dctgpu.segmentation.merge_classifier import MergeClassifier
from dctgpu.segmentation.segments import Segments

PROBE_KEY = "probe"  # only the sections of this model have it
JUNCTION_RADIUS = 6  # residues on each side of a junction whose probe outputs are summed


class RawDomainMerger(nn.Module):
    """Its classifier also reads a linear probe, the score biases and the structure vectors."""

    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        self.tensors = tensors
        self.layers: list[int] = tensors["layers"].tolist()
        self.classifier = MergeClassifier.from_tensors(tensors)

    def to_tensors(self) -> Tensors:
        return self.tensors

    def forward(
        self,
        batch: Batch,
        hidden_states: dict[int, Tensor],
        contacts: Graph,
        segments: Segments,
        arrays: Tensors,
    ) -> DomainAssignment:
        """`arrays` are the output of `StructureHead` for the `segments`."""
        # A residue is in a whole chain's segment too, which comes after the domains.
        raw_domain = torch.empty_like(batch.protein_index).scatter_reduce_(
            0, segments.residue, segments.segment, "amin", include_self=False
        )
        signals = GraphSignals(
            node=arrays[SCORE_BIAS_ARRAY][raw_domain, None] / COSINE_SCALE,
            junction=self._probe_junctions(hidden_states, batch.protein_index),
            contact=contacts.weight[:, None][:, :0],
        )
        graph = DomainGraph.from_residues(raw_domain, batch.protein_index, contacts, signals)
        vector_sums = arrays["structure"] * segments.offsets.diff()[:, None]
        graph = replace(graph, payload=vector_sums[: len(graph.node_sums)])
        merged = agglomerate(graph, self._score_edges)
        return DomainAssignment.from_agglomeration(merged.root[raw_domain], merged)

    def _probe_junctions(self, hidden_states: dict[int, Tensor], protein_index: Tensor) -> Tensor:
        """The probe gives the proximity of a boundary, and a direction that changes sign there."""
        states = torch.cat([hidden_states[layer] for layer in self.layers], 1)
        outputs = torch.addmm(self.tensors["probe_bias"], states, self.tensors[PROBE_KEY])
        proximity, direction = (
            gather_windows(output, protein_index, JUNCTION_RADIUS, 0)[:, 1:] for output in outputs.T
        )
        before, after = direction.chunk(2, 1)
        return torch.stack([proximity.sum(1), (after - before).sum(1)], 1)

    def _score_edges(self, graph: DomainGraph) -> Tensor:
        vectors = graph.payload.float()
        cosine = torch.cosine_similarity(vectors[graph.edges.low], vectors[graph.edges.high])
        return self.classifier(torch.cat([graph.compute_edge_features(), cosine[:, None]], 1))
