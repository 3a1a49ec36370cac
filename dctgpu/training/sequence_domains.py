"""Runs the language model over proteins with reference domains, for fitting the domain model."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from dctgpu.core.callbacks import ResidueCallback
from dctgpu.esm2.batching import Batch
from dctgpu.pipeline import Pipeline
from dctgpu.segmentation.contact_batch import ContactBatch
from dctgpu.segmentation.contacts import Graph, select_top_contacts
from dctgpu.segmentation.sequence_domains import StateProjection
from dctgpu.training.domain_examples import DomainExamples
from dctgpu.training.pca import fit_pca

STATE_COMPONENT_COUNT = 256
PROJECTION_PROTEIN_COUNT = 120


def fit_state_projection(
    pipeline: Pipeline, sequences: Sequence[str], layers: list[int]
) -> StateProjection:
    """Fit principal components to the hidden states of `layers`, in a sample of `sequences`."""

    def compute_states(batch: Batch) -> Tensor:
        output = pipeline.embed(batch)
        return torch.cat([output.layers[layer] for layer in layers], 1).half().cpu()

    sample = sequences[:: max(len(sequences) // PROJECTION_PROTEIN_COUNT, 1)]
    pca = fit_pca(torch.cat([states for _, states in pipeline.map_batches(sample, compute_states)]))
    return StateProjection(layers, pca.mean, pca.components[:, :STATE_COMPONENT_COUNT])


def compute_sequence_examples(
    pipeline: Pipeline,
    projection: StateProjection,
    sequences: Sequence[str],
    references: Sequence[Tensor],
    on_progress: ResidueCallback,
) -> list[DomainExamples]:
    """Return an example for each of `sequences`. `references` are as in `from_reference`."""
    device_projection = StateProjection(
        projection.layers,
        projection.mean.to(pipeline.device),
        projection.components.to(pipeline.device),
    )

    def compute_inputs(batch: Batch) -> list[ContactBatch]:
        output = pipeline.embed(batch)
        contacts = select_top_contacts(
            output.contact_band,
            batch.offsets,
            batch.protein_index,
            pipeline.method.contacts_per_residue,
        )
        host_contacts = Graph(contacts.low.cpu(), contacts.high.cpu(), contacts.weight.cpu())
        features = device_projection(output.layers).cpu()
        return [
            _select_protein(host_contacts, features, start, stop)
            for start, stop in pairwise(batch.offsets.tolist())
        ]

    examples = {}
    for indices, proteins in pipeline.map_batches(sequences, compute_inputs):
        for index, protein in zip(indices.tolist(), proteins, strict=True):
            examples[index] = DomainExamples.from_reference(protein, references[index])
            on_progress(len(sequences[index]))
    return [examples[index] for index in range(len(sequences))]


def _select_protein(contacts: Graph, features: Tensor, start: int, stop: int) -> ContactBatch:
    """Return the protein that has the residues `start:stop` of a batch."""
    mask = (start <= contacts.low) & (contacts.low < stop)
    selected = Graph(contacts.low[mask] - start, contacts.high[mask] - start, contacts.weight[mask])
    return ContactBatch.from_protein(selected, features[start:stop])
