"""`train`: fits a structure head to a language model, from sequences and their TM-scores."""

from itertools import chain

import torch

from dctgpu.commands.training_job import (
    FEATURE_LAYERS,
    open_training_job,
    read_sequences,
    read_training_set,
)
from dctgpu.core.config import Runtime
from dctgpu.core.errors import InputError
from dctgpu.core.weights import move_tensors
from dctgpu.execution.inputs import ProteinSource
from dctgpu.execution.progress import ProgressCallback
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.memory_lists import LabelSource
from dctgpu.formats.text import PathLike
from dctgpu.heads.head_file import export_search_models
from dctgpu.heads.residue_features import ResidueModel
from dctgpu.heads.structure import StructureHead
from dctgpu.training.decoys import make_decoys
from dctgpu.training.examples import (
    SegmentExamples,
    collect_hidden_states,
    compute_segment_examples,
)
from dctgpu.training.residues import fit_residue_model, sample_coverage
from dctgpu.training.structure import fit_structure_models
from dctgpu.training.tables import ScoredPairs
from dctgpu.training.views import find_domains_in_chains, sample_truncations, select_view_examples

MAX_STRUCTURE_DECOYS = 1000
BACKGROUND_DECOY_WEIGHT = 10  # how much more often a background protein is shuffled than a domain


@validate_argument_types
def train(
    fasta: ProteinSource,
    pairs: ScoredPairs,
    output: PathLike,
    *,
    labels: LabelSource | None = None,
    background: ProteinSource | None = None,
    chains: ProteinSource | None = None,
    decoys: ProteinSource | None = None,
    seed: int = 0,
    effort: float = 1,
    cache: PathLike | None = None,
    force: bool = False,
    runtime: Runtime = Runtime(),
    progress: ProgressCallback | None = None,
) -> None:
    """Write to `output` a structure head that `build_db(head=...)` takes.

    `pairs` are tables of TM-scores between the sequences of `fasta`. `labels` has dotted classes
    such as `a.1.1.2`. `background` holds whole proteins, for the E-values. `chains` holds
    whole chains that contain sequences of `fasta`, and `decoys` sequences that are related to
    nothing. `effort` multiplies the training steps. `cache` is a directory that keeps the embeddings.
    `force` overwrites `output`.
    """
    data = read_training_set(fasta, pairs, labels)
    if data.tm_pairs is None:
        raise InputError(
            f"{data.pairs_name}: a structure head needs columns headed tm1 and tm2, or tm"
        )
    background_sequences = read_sequences(background, "background")
    decoy_sources = data.sequences + background_sequences * BACKGROUND_DECOY_WEIGHT
    decoy_count = min(len(data.sequences), MAX_STRUCTURE_DECOYS)
    decoy_sequences = make_decoys(decoy_sources, decoy_count, seed)
    decoy_sequences += read_sequences(decoys, "decoys")
    chain_views = find_domains_in_chains(data.sequences, read_sequences(chains, "chains"))
    if chains is not None and not chain_views.sequences:
        raise InputError("chains: no chain contains a sequence of the training set")
    truncations = sample_truncations(data.sequences, seed)
    view_sets = [views for views in (chain_views, truncations) if views.sequences]
    _, folds, _, _ = data.levels
    coverage = sample_coverage(data.sequences, data.alignments, folds, seed)

    with open_training_job(
        output,
        [fasta, *data.pair_paths, labels, background, chains, decoys],
        FEATURE_LAYERS,
        cache=cache,
        force=force,
        runtime=runtime,
        progress=progress,
    ) as job:
        view_sequences = [views.sequences for views in view_sets]
        loader = job.create_loader(
            None,
            chain(coverage, data.sequences, decoy_sequences, background_sequences, *view_sequences),
        )
        pipeline = loader.pipeline
        hidden_states = collect_hidden_states(
            pipeline, list(coverage), job.layers, loader.on_progress
        )
        torch.manual_seed(seed)
        residue_model = fit_residue_model(hidden_states, torch.cat(list(coverage.values())))
        del hidden_states
        device_model = ResidueModel.from_tensors(
            move_tensors(residue_model.to_tensors(), pipeline.device), pipeline.model.dtype
        )

        def compute_examples(sequences: list[str]) -> SegmentExamples:
            return compute_segment_examples(
                pipeline, sequences, job.layers, device_model, loader.on_progress
            )

        models = fit_structure_models(
            labeled=compute_examples(data.sequences),
            views=[
                select_view_examples(views, compute_examples(views.sequences))
                for views in view_sets
            ],
            levels=data.levels,
            pairs=data.tm_pairs,
            decoys=compute_examples(decoy_sequences),
            background=[compute_examples(background_sequences)] if background_sequences else [],
            step_scale=effort,
        )
        head = StructureHead(job.layers, residue_model, models.projection, models.null_model)
        search_tensors = export_search_models(
            models.tm_predictor, models.fingerprint_null_model, job.config.method.layers or ()
        )
        job.write_weights(head.to_tensors() | search_tensors, "structure")
