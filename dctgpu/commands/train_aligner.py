"""`train --kind aligner`: fits the aligner's network, and the E-values of aligned hits."""

import torch

from dctgpu.alignment.model import export_input_encoder, load_input_encoder
from dctgpu.commands.training_job import FEATURE_LAYERS, open_training_job, read_training_set
from dctgpu.core.config import Runtime
from dctgpu.core.errors import InputError
from dctgpu.execution.inputs import ProteinSource
from dctgpu.execution.model_spec import require_head
from dctgpu.execution.progress import ProgressCallback
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.memory_lists import LabelSource
from dctgpu.formats.text import PathLike
from dctgpu.training.aligner import create_aligner_dataset, fit_aligner
from dctgpu.training.aligner_inputs import encode_sequences, fit_input_encoder
from dctgpu.training.tables import ScoredPairs


@validate_argument_types
def train_aligner(
    fasta: ProteinSource,
    pairs: ScoredPairs,
    output: PathLike,
    *,
    labels: LabelSource | None = None,
    head: PathLike | None = None,
    seed: int = 0,
    effort: float = 1,
    cache: PathLike | None = None,
    force: bool = False,
    runtime: Runtime = Runtime(),
    progress: ProgressCallback | None = None,
) -> None:
    """Train an aligner on the sequences of `fasta`, and write its weights to `output`.

    The tables `pairs` need a `cigar` column. `head` is the structure head that the aligner's
    E-values are calibrated with. The other parameters are those of `train`.
    """
    training_set = read_training_set(fasta, pairs, labels)
    if not training_set.alignments:
        raise InputError(f"{training_set.pairs_name}: an aligner needs a column headed cigar")
    sequences = training_set.sequences
    dataset = create_aligner_dataset(sequences, training_set.alignments, training_set.levels, seed)

    inputs = [fasta, *training_set.pair_paths, labels, head]
    with open_training_job(
        output, inputs, FEATURE_LAYERS, cache=cache, force=force, runtime=runtime, progress=progress
    ) as job:
        structure_head = require_head(head, job.config)
        all_sequences = sequences + dataset.fragment_sequences + dataset.decoy_sequences
        loader = job.create_loader(structure_head, all_sequences)
        input_encoder = fit_input_encoder(loader.pipeline, sequences, job.layers)
        device_encoder = load_input_encoder(
            export_input_encoder(input_encoder), loader.pipeline.device
        )
        real_sequences, decoys = (
            encode_sequences(loader.pipeline, subset, device_encoder, loader.on_progress)
            for subset in (sequences + dataset.fragment_sequences, dataset.decoy_sequences)
        )
        torch.manual_seed(seed)
        model = fit_aligner(dataset, input_encoder, real_sequences, decoys, step_scale=effort)
        job.write_weights(model.to_tensors(), "aligner")
