"""Domains from a chain's coordinates: by the domain model, or by RecCut alone."""

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from dctgpu.core.config import Method
from dctgpu.core.weights import Weights, get_bundled_weights_path
from dctgpu.segmentation.contact_batch import ContactBatch, index_protein
from dctgpu.segmentation.contacts import (
    CONTACT_WEIGHT_SCALE,
    Graph,
    add_backbone_edges,
    compute_contacts,
)
from dctgpu.segmentation.domain_model import DomainModel
from dctgpu.segmentation.reccut import reccut

COORDINATES_KIND = "coordinates"  # of the weights

# In angstroms.
CB_BISECTOR_OFFSET = 1.2  # from C-alpha, away from its two neighbors
CB_NORMAL_OFFSET = 0.9  # out of the plane of the three C-alpha atoms
FULL_CONTACT_DISTANCE = 6.0  # a contact's weight falls linearly from here...
MAX_CONTACT_DISTANCE = 10.0  # ...to 0 here
# Distances between the C-alpha atoms at these two offsets from a residue tell helices, strands and
# chain breaks apart. They are capped at MAX_DISTANCE_PER_STEP for each residue between the two.
LOCAL_DISTANCE_OFFSETS = ((0, 1), (-1, 1), (-1, 2), (-2, 2), (-4, 4), (-8, 8))
MAX_DISTANCE_PER_STEP = 5.0


@cache
def load_coordinate_model() -> DomainModel:
    """Return the bundled domain model for C-alpha traces."""
    weights = Weights.read(get_bundled_weights_path(COORDINATES_KIND), COORDINATES_KIND)
    return DomainModel.from_tensors(weights.tensors)


def estimate_cb_coordinates(ca_coordinates: Tensor) -> Tensor:
    """Estimate C-beta from a C-alpha trace. The two terminal residues keep their C-alpha."""
    from_previous = ca_coordinates[1:-1] - ca_coordinates[:-2]
    from_next = ca_coordinates[1:-1] - ca_coordinates[2:]
    bisector = normalize(from_previous + from_next)
    normal = normalize(torch.linalg.cross(from_previous, from_next))
    displacement = CB_BISECTOR_OFFSET * bisector + CB_NORMAL_OFFSET * normal
    return ca_coordinates + pad(displacement, (0, 0, 1, 1))


def create_trace_batch(ca_coordinates: Tensor) -> ContactBatch:
    """Return the domain model's input for one C-alpha trace, (residues, 3) in angstroms.

    A file's own C-beta atoms are not used, because the model is trained on traces.
    """
    cb_coordinates = estimate_cb_coordinates(ca_coordinates)
    pairs = compute_contacts(cb_coordinates, MAX_CONTACT_DISTANCE)
    distances = (cb_coordinates[pairs.low] - cb_coordinates[pairs.high]).norm(dim=1)
    closeness = (MAX_CONTACT_DISTANCE - distances) / (MAX_CONTACT_DISTANCE - FULL_CONTACT_DISTANCE)
    weight = (closeness.clamp(0, 1) * CONTACT_WEIGHT_SCALE).round().long()
    contacts = Graph(pairs.low, pairs.high, weight)
    return ContactBatch.from_protein(contacts, _compute_local_distances(ca_coordinates))


def label_reccut_domains(cb_coordinates: Tensor, method: Method) -> Tensor:
    """Return each residue's RecCut domain, given one chain's coordinates in angstroms."""
    offsets, protein_index = index_protein(len(cb_coordinates))
    graph = add_backbone_edges(compute_contacts(cb_coordinates), offsets, protein_index)
    raw_domains = reccut(graph, offsets, protein_index, method)
    labels = torch.empty_like(protein_index)
    labels[raw_domains.residue] = torch.repeat_interleave(raw_domains.offsets.diff())
    return labels


def _compute_local_distances(ca_coordinates: Tensor) -> Tensor:
    offsets = torch.tensor(LOCAL_DISTANCE_OFFSETS)
    residue = torch.arange(len(ca_coordinates))
    atoms = ca_coordinates[(residue[:, None, None] + offsets).clamp(0, len(residue) - 1)]
    distances = atoms.diff(dim=2)[:, :, 0].norm(dim=2)
    return distances.minimum(MAX_DISTANCE_PER_STEP * offsets.diff()[:, 0])
