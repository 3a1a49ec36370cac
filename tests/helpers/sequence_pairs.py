"""Pairs of sequences for Smith-Waterman by BLOSUM62, which needs no model."""

import numpy as np
import pyarrow as pa
import torch

from dctgpu.retrieval.sequence_pairs import SequencePairs
from dctgpu.retrieval.sequence_scoring import SequenceScorer


def create_sequence_pairs(*pairs):
    """Each of `pairs` is a query sequence and a target sequence."""
    tables = [pa.table({"sequence": sequences}) for sequences in zip(*pairs, strict=True)]
    indices = np.arange(len(pairs))
    scorer = SequenceScorer.from_codebook(None)
    return SequencePairs.from_tables(scorer, *tables, indices, indices, torch.device("cpu"))
