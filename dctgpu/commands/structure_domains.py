"""`domains` of PDB and mmCIF files, in the author's residue numbers. No language model is loaded."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from dctgpu.core.config import MIN_LENGTH, Method
from dctgpu.core.errors import InputError
from dctgpu.core.intervals import (
    CONFIDENCE_COLUMN,
    DISORDERED_COLUMN,
    UNASSIGNED_LABEL,
    Intervals,
    create_list_array,
    format_domain_columns,
    renumber_labels,
)
from dctgpu.core.ragged import Ints
from dctgpu.formats.domains import format_domain_table
from dctgpu.formats.structure_chains import Chain, read_chains
from dctgpu.formats.structures import derive_short_names
from dctgpu.segmentation.contact_batch import ContactBatch
from dctgpu.segmentation.coordinates import (
    create_trace_batch,
    estimate_cb_coordinates,
    label_reccut_domains,
    load_coordinate_model,
)
from dctgpu.segmentation.plddt import detect_plddt, find_confident_residues

log = logging.getLogger(__name__)

BATCH_RESIDUES = 8192  # that the domain model takes together

ChainLabels = tuple[Ints, NDArray[np.float32] | None]


class MaskedChain(NamedTuple):
    chain: Chain
    keep_mask: Tensor  # the residues that can be in a domain


def stream_structure_domains(
    paths: Sequence[str],
    method: Method | None,
    published: bool,
    schema: pa.Schema,
    predicted: bool | None = None,
) -> Iterator[pa.Table]:
    """Yield a table for each batch of chains. Of several files, one that cannot be used is skipped.

    `schema` is from `create_domain_schema`. The other options are those of `stream_domains`.
    """
    for batch in _read_chain_batches(paths, predicted):
        labeled_chains = zip(batch, label_chains(batch, method, published), strict=True)
        rows = [_format_chain_row(item.chain, *labels, schema) for item, labels in labeled_chains]
        yield pa.concat_tables(rows).combine_chunks()


def _read_chain_batches(
    paths: Sequence[str], predicted: bool | None
) -> Iterator[list[MaskedChain]]:
    batch: list[MaskedChain] = []
    skipped_count = 0
    for path, name in zip(paths, derive_short_names(paths), strict=True):
        try:
            chains = read_chains(path, name)
        except InputError as error:
            if len(paths) == 1:
                raise
            log.warning("%s; the file is skipped", error)
            skipped_count += 1
            continue
        is_predicted = is_prediction(chains) if predicted is None else predicted
        for chain in chains:
            batch.append(mask_chain(chain, is_predicted))
            if sum(len(item.keep_mask) for item in batch) >= BATCH_RESIDUES:
                yield batch
                batch = []
    if batch:
        yield batch
    if skipped_count == len(paths):
        raise InputError(f"none of the {len(paths):,} structure files is usable")
    if skipped_count > 1:
        log.warning("structure files skipped: %d of %d", skipped_count, len(paths))


def is_prediction(chains: Sequence[Chain]) -> bool:
    """Whether there is firm evidence that the chains of one file have pLDDT for B-factors."""
    structure_type = chains[0].structure_type
    return structure_type != "experiment" and detect_plddt(
        [torch.from_numpy(chain.b_factors) for chain in chains],
        [get_cb_coordinates(chain) for chain in chains],
        is_declared=structure_type == "prediction",
    )


def get_cb_coordinates(chain: Chain) -> Tensor:
    """Return the file's C-beta coordinates or, if it has none, estimates."""
    if chain.cb_coordinates is None:
        return estimate_cb_coordinates(torch.from_numpy(chain.ca_coordinates))
    return torch.from_numpy(chain.cb_coordinates)


def mask_chain(chain: Chain, is_predicted: bool) -> MaskedChain:
    """With `is_predicted`, regions of low pLDDT are in no domain."""
    keep_mask = torch.ones(len(chain.sequence), dtype=torch.bool)
    if is_predicted:
        keep_mask = find_confident_residues(torch.from_numpy(chain.b_factors))
    if not keep_mask.all():
        log.warning(
            "%s: residues excluded for a low pLDDT: %d; --no-predicted keeps them",
            chain.id,
            (~keep_mask).count_nonzero(),
        )
    return MaskedChain(chain, keep_mask & (keep_mask.count_nonzero() >= MIN_LENGTH))


def label_chains(
    chains: Sequence[MaskedChain], method: Method | None, published: bool
) -> list[ChainLabels]:
    """Return each residue's domain index, in order of appearance or -1, and its confidence.

    The confidence is as in `DomainAssignment`. `published` or a `method` gives RecCut domains,
    which have no confidence.
    """
    if published or method:
        return [(_label_reccut_domains(item, method or Method()), None) for item in chains]
    is_kept = torch.cat([keep_mask for _, keep_mask in chains])
    labels = torch.full(is_kept.shape, UNASSIGNED_LABEL)
    confidence = torch.zeros(is_kept.shape)
    traces = [torch.from_numpy(chain.ca_coordinates)[keep_mask] for chain, keep_mask in chains]
    if batches := [create_trace_batch(trace) for trace in traces if len(trace)]:
        assignment = load_coordinate_model()(ContactBatch.concatenate(batches))
        labels[is_kept] = assignment.labels
        confidence[is_kept] = assignment.confidence
    lengths = [len(keep_mask) for _, keep_mask in chains]
    return [
        (renumber_labels(chain_labels.numpy()), chain_confidence.numpy())
        for chain_labels, chain_confidence in zip(
            labels.split(lengths), confidence.split(lengths), strict=True
        )
    ]


def _label_reccut_domains(masked: MaskedChain, method: Method) -> Ints:
    labels = torch.full(masked.keep_mask.shape, UNASSIGNED_LABEL)
    if masked.keep_mask.any():
        coordinates = get_cb_coordinates(masked.chain)[masked.keep_mask]
        labels[masked.keep_mask] = label_reccut_domains(coordinates, method)
    return renumber_labels(labels.numpy())


def find_chain_intervals(chain: Chain, labels: Ints) -> Intervals:
    """Return the domains of `label_chains` as intervals of positions in `chain.sequence`.

    An interval ends where the author's numbering jumps, so that it never spans the residue numbers
    of another domain. The number stays the same across insertion codes.
    """
    steps = np.diff([residue.residue_number for residue in chain.residue_ids])
    return Intervals.from_labels(labels, has_break_after=(steps != 0) & (steps != 1))


def _format_chain_row(
    chain: Chain, labels: Ints, confidence: NDArray[np.float32] | None, schema: pa.Schema
) -> pa.Table:
    residue_names = pa.array(chain.format_residue_ids())
    unassigned_labels = np.where(labels == UNASSIGNED_LABEL, 0, UNASSIGNED_LABEL)
    unassigned = find_chain_intervals(chain, unassigned_labels).split_domains()
    record = {
        "id": [chain.id],
        "length": [len(labels)],
        "sequence": [chain.sequence],
        DISORDERED_COLUMN: create_list_array(
            np.array([0, len(unassigned.first)]), unassigned.to_text(residue_names)
        ),
    }
    if confidence is not None:
        columns = format_domain_columns(np.array([0, len(labels)]), labels, confidence)
        record[CONFIDENCE_COLUMN] = columns[CONFIDENCE_COLUMN]
    domain_offsets = np.array([0, labels.max() + 1])
    domains = find_chain_intervals(chain, labels)
    return format_domain_table(pa.table(record), domains, domain_offsets, schema, residue_names)
