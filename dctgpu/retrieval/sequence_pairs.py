"""Pairs of encoded proteins, of which any regions can be scored, aligned and summarized."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from dctgpu.alignment.local import EncodedProteins
from dctgpu.core.alignments import Alignments, Summaries, summarize_alignments
from dctgpu.core.device import download
from dctgpu.core.ragged import Floats, Ints, compute_offsets, flatten_strings
from dctgpu.retrieval.hit_records import HitRecords
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.sequence_scoring import SequenceScorer

# Under one unrelated pair in 10,000 reaches this sequence score, which needs no vector's support.
MIN_SIGNIFICANT_BITS = 15
ALIGNMENT_BATCH_RESIDUES = 1 << 22  # of the query regions


@dataclass(frozen=True)
class SequenceRegions:
    """The query or the target of each pair. `starts` and `stops` are zero-based, in the protein."""

    proteins: EncodedProteins
    letters: NDArray[np.uint8]  # ASCII, parallel to `proteins.residues`
    protein_index: Ints
    starts: Ints
    stops: Ints

    @property
    def lengths(self) -> Ints:
        return self.stops - self.starts

    @property
    def protein_offsets(self) -> Ints:
        """The index in `letters` of the first residue of each region's protein."""
        return self.proteins.offsets[self.protein_index]

    def list_regions(self) -> Ints:
        """Return the regions as `LocalAligner` takes them."""
        return np.stack([self.protein_offsets + self.starts, self.lengths], 1)

    def take(self, rows: Ints) -> "SequenceRegions":
        return replace(
            self,
            protein_index=self.protein_index[rows],
            starts=self.starts[rows],
            stops=self.stops[rows],
        )


@dataclass(frozen=True)
class SequencePairs:
    scorer: SequenceScorer
    query: SequenceRegions
    target: SequenceRegions

    @staticmethod
    def from_tables(
        scorer: SequenceScorer,
        queries: pa.Table,
        targets: pa.Table,
        query_index: Ints,
        target_index: Ints,
        device: torch.device,
    ) -> "SequencePairs":
        """Pair whole proteins. Both tables have the `stored_columns` of the scorer's aligner."""

        def encode_regions(table: pa.Table, protein_index: Ints) -> SequenceRegions:
            proteins = scorer.aligner.encode_proteins(table, device)
            letters, _ = flatten_strings(table["sequence"])
            lengths = np.diff(proteins.offsets)[protein_index]
            starts = np.zeros_like(lengths)
            return SequenceRegions(proteins, letters, protein_index, starts, lengths)

        query = encode_regions(queries, query_index)
        return SequencePairs(scorer, query, encode_regions(targets, target_index))

    @staticmethod
    def from_hits(scorer: SequenceScorer, hits: Hits, records: HitRecords) -> "SequencePairs":
        return SequencePairs.from_tables(
            scorer,
            records.queries.table,
            records.targets.table,
            records.select_queries(hits).protein_index,
            records.select_targets(hits).protein_index,
            hits.query.device,
        )

    def __len__(self) -> int:
        return len(self.query.protein_index)

    def take(self, rows: Ints) -> "SequencePairs":
        return SequencePairs(self.scorer, self.query.take(rows), self.target.take(rows))

    def list_batches(self) -> list[Ints]:
        """Split the rows so that the memory of each batch's alignments is bounded."""
        batch_index = compute_offsets(self.query.lengths)[:-1] // ALIGNMENT_BATCH_RESIDUES
        return np.split(np.arange(len(self)), np.flatnonzero(np.diff(batch_index)) + 1)

    def compute_scores(self) -> Floats:
        """Return the sequence score of each pair of regions, in bits."""
        return download(self.scorer.score_regions(*self._list_arguments()))

    def align_regions(self) -> Alignments:
        """Return each pair's Smith-Waterman alignment, in whole-protein positions."""
        alignments = self.scorer.aligner.align_regions(*self._list_arguments())
        return alignments.shift_positions(self.query.starts, self.target.starts)

    def summarize_alignments(self, alignments: Alignments) -> Summaries:
        query = self.query
        target = self.target
        return summarize_alignments(
            alignments, query.letters, query.protein_offsets, target.letters, target.protein_offsets
        )

    def _list_arguments(self) -> tuple[EncodedProteins, EncodedProteins, Ints, Ints]:
        query = self.query
        target = self.target
        return query.proteins, target.proteins, query.list_regions(), target.list_regions()
