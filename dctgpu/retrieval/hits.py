"""`Hits`, the struct of arrays that every stage of a search takes and returns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dctgpu.core.alignments import Alignments, Summaries

# The value of a field that no stage has filled. It is typed Any so that readers need no None check.
UNSET: Any = None

_HOST_CONCATENATORS: dict[str, Any] = {
    "alignment_summary": np.concatenate,
    "alignments": Alignments.concatenate,
}


@dataclass(frozen=True)
class Hits:
    """Pairs of a query and a target protein. Each tensor has shape (hit_count,), on the device.

    Only `query` and `target` are always set. Indices and `distance` are int64, scores float64.
    """

    query: Tensor  # index among the searched queries
    target: Tensor  # index in the database

    # Set by `PairScorer.score_hits`; retrieval by vectors sets `distance` too.
    distance: Tensor = UNSET  # of the matched segments; see `VectorSpace`
    query_segment: Tensor = UNSET  # the matched segment's index within its protein
    target_segment: Tensor = UNSET
    sequence_score: Tensor = UNSET  # in bits; see `CombinedScore`. Unset where only vectors rank
    reversed_bits: Tensor = UNSET  # what the reversed query scores above the null; set with it
    direct_score: Tensor = UNSET  # of the pair alone
    score: Tensor = UNSET  # what ranks the hits: `direct_score`, until they are re-ranked
    evalue: Tensor = UNSET  # NaN without a null model

    # Set on request by `PairScorer.add_scores`.
    vector_score: Tensor = UNSET  # of the matched segments' vectors alone
    bonferroni_factor: Tensor = UNSET  # the product of the two matched segments' factors
    tm_score: Tensor = UNSET  # predicted; NaN without a structure head
    similarity: Tensor = UNSET  # of the two nearest DCT fingerprints
    global_similarity: Tensor = UNSET  # of the whole chains' DCT fingerprints

    # Set on request by an aligner. On the host, in whole-protein positions.
    alignment_summary: Summaries = UNSET
    alignments: Alignments = UNSET

    def __len__(self) -> int:
        return len(self.query)

    def list_fields(self) -> list[str]:
        """Return the names of the fields that are set."""
        return [name for name, value in vars(self).items() if value is not UNSET]

    def take(self, rows: Tensor) -> "Hits":
        """Return the hits with the indices `rows`, in that order."""
        selected: dict[str, Any] = {}
        for name in self.list_fields():
            if name == "alignments":
                selected[name] = self.alignments.take(rows.cpu().numpy())
            elif name == "alignment_summary":
                selected[name] = self.alignment_summary[rows.cpu().numpy()]
            else:
                selected[name] = getattr(self, name).index_select(0, rows)
        return Hits(**selected)

    def compute_pair_keys(self, target_count: int) -> Tensor:
        """Return an integer for each pair, which sorts by query and then by target."""
        return self.query * target_count + self.target

    @staticmethod
    def from_pair_keys(pair_keys: Tensor, target_count: int) -> "Hits":
        """The inverse of `compute_pair_keys`."""
        return Hits(pair_keys // target_count, pair_keys % target_count)

    def filter(self, keep_mask: Tensor) -> "Hits":
        """Return the hits for which `keep_mask` is true, in order."""
        return self.take(keep_mask.nonzero()[:, 0])

    @staticmethod
    def concatenate(batches: Sequence["Hits"]) -> "Hits":
        """Join one or more batches that have the same fields set."""
        if len(batches) == 1:
            return batches[0]
        concatenated: dict[str, Any] = {}
        for name in batches[0].list_fields():
            values = [getattr(batch, name) for batch in batches]
            concatenated[name] = _HOST_CONCATENATORS.get(name, torch.cat)(values)
        return Hits(**concatenated)


@dataclass(frozen=True, kw_only=True)
class OutputRequest:
    """What the last stage needs from the earlier ones, which compute and read nothing else."""

    hit_fields: Collection[str] = ()  # optional fields of `Hits`
    target_columns: Collection[str] = ()  # stored columns of the targets
    target_arrays: Collection[str] = ()  # stored arrays of the targets

    def add_stored_data(self, columns: Collection[str], arrays: Collection[str]) -> "OutputRequest":
        """Return a request that also reads these stored columns and arrays of the targets."""
        return replace(
            self,
            target_columns={*self.target_columns, *columns},
            target_arrays={*self.target_arrays, *arrays},
        )

    def add_hit_fields(self, names: Collection[str]) -> "OutputRequest":
        """Return a request that also has these optional fields of `Hits`."""
        return replace(self, hit_fields={*self.hit_fields, *names})

    @property
    def needs_alignments(self) -> bool:
        """An alignment can also change which segments are shown, and so their TM-score."""
        names = {"alignment_summary", "alignments", "query_segment", "target_segment", "tm_score"}
        return not names.isdisjoint(self.hit_fields)
