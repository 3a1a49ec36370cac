"""`train --kind domains`: adds to a structure head the model that finds domains from sequence."""

from collections.abc import Hashable

import torch

from dctgpu.commands.training_job import open_training_job, read_sequences, read_training_records
from dctgpu.core.config import Runtime
from dctgpu.core.weights import add_prefix, exclude_prefix
from dctgpu.execution.inputs import ProteinSource
from dctgpu.execution.model_spec import require_head
from dctgpu.execution.progress import ProgressCallback
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.memory_lists import LabelSource
from dctgpu.formats.text import PathLike
from dctgpu.heads.head_file import BOUNDARY_MODEL_PREFIX
from dctgpu.segmentation.sequence_domains import SequenceDomainModel
from dctgpu.training.domain_examples import UNLISTED_LABEL
from dctgpu.training.domain_model import SEQUENCE_TRAINING, fit_domain_model
from dctgpu.training.domain_table import DomainSource, read_domain_table
from dctgpu.training.sequence_domains import compute_sequence_examples, fit_state_projection
from dctgpu.training.tables import read_label_levels

MAX_DOMAIN_SEQUENCES = 30_000  # the features of all their residues are in memory
DOMAIN_MODEL_LAYERS = (21, 24, 27)  # of t30


@validate_argument_types
def train_domains(
    fasta: ProteinSource,
    domains: DomainSource,
    output: PathLike,
    *,
    head: PathLike | None = None,
    labels: LabelSource | None = None,
    background: ProteinSource | None = None,
    seed: int = 0,
    effort: float = 1,
    cache: PathLike | None = None,
    force: bool = False,
    runtime: Runtime = Runtime(),
    progress: ProgressCallback | None = None,
) -> None:
    """Write a copy of the structure `head` whose domain model is fitted to reference `domains`.

    `domains` is a table with an id of `fasta` and domains such as `1-56,178-350;57-177` in each
    row. `labels` gives each of those ids a dotted class, so that the model is calibrated for new
    folds. `background` holds whole proteins, whose regions without contacts are examples of
    disorder. `head` is by default the bundled one. The other arguments are those of `train`.
    """
    records = read_training_records(fasta, MAX_DOMAIN_SEQUENCES)
    references_by_id = read_domain_table(domains, records)
    sequences = [records[name] for name in references_by_id]
    references = list(references_by_id.values())
    groups: list[Hashable] = list(sequences)
    if labels is not None:
        _, folds, _, _ = read_label_levels(labels, list(references_by_id))
        groups = folds.tolist()
    for sequence in read_sequences(background, "background"):
        sequences.append(sequence)
        groups.append(sequence)
        references.append(torch.full((len(sequence),), UNLISTED_LABEL))
    with open_training_job(
        output,
        [fasta, domains, labels, background],
        DOMAIN_MODEL_LAYERS,
        cache=cache,
        force=force,
        runtime=runtime,
        progress=progress,
    ) as job:
        tensors = exclude_prefix(require_head(head, job.config).tensors, BOUNDARY_MODEL_PREFIX)
        loader = job.create_loader(None, sequences)
        projection = fit_state_projection(loader.pipeline, sequences, job.layers)
        examples = compute_sequence_examples(
            loader.pipeline, projection, sequences, references, loader.on_progress
        )
        torch.manual_seed(seed)
        model = SequenceDomainModel(
            projection, fit_domain_model(examples, groups, SEQUENCE_TRAINING, effort)
        )
        tensors |= add_prefix(model.to_tensors(), BOUNDARY_MODEL_PREFIX)
        job.write_weights(tensors, "structure")
