"""The build flow: sequences go to the device, and domains and vectors come back.

pack -> ESM-2 -> top contacts -> RecCut -> fingerprints, structure head, domain model
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from dctgpu.core.callbacks import ResidueCallback, ignore_progress
from dctgpu.core.config import Method, Runtime
from dctgpu.core.device import DTYPES, choose_batch_tokens, choose_device, choose_precision
from dctgpu.core.errors import UsageError
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Ints
from dctgpu.core.streams import get_side_stream, record_current_stream
from dctgpu.core.weights import Weights, move_tensors
from dctgpu.esm2.batching import Batch, pack_batch
from dctgpu.esm2.checkpoint import Checkpoint
from dctgpu.esm2.embedding import ModelOutput, embed, require_finite
from dctgpu.esm2.model import Esm2, load_esm2
from dctgpu.esm2.scheduler import BatchPlan, Scheduler, SequenceChunk
from dctgpu.heads.fingerprint import compute_fingerprints
from dctgpu.heads.structure import StructureHead
from dctgpu.kernels.projections import KernelConfigs
from dctgpu.segmentation.batch_results import BatchResult, ChunkResults
from dctgpu.segmentation.contacts import Graph, add_backbone_edges, select_top_contacts
from dctgpu.segmentation.reccut import reccut
from dctgpu.segmentation.segments import Segments, list_intervals, list_segments

T = TypeVar("T")

T30_DEPTH = 30
T30_FINGERPRINT_LAYERS = (15, 21)

# The peak memory for each token with two batches in flight, in float32 rows.
ACTIVATION_ROWS = 20  # of the model's width
ROWS_PER_REPR_LAYER = 2  # of the model's width
CONTACT_ROWS = 7  # of the window's length


class _LaunchedBatch(NamedTuple):
    batch: Batch
    output: ModelOutput
    dependency: torch.cuda.Event | None  # marks the end of the forward pass


def resolve_layers(method: Method, depth: int) -> Method:
    """Return `method` with valid `layers`: by default the paper's, scaled to a model of `depth`."""
    lower, upper = T30_FINGERPRINT_LAYERS
    layers = method.layers or (round(depth * lower / T30_DEPTH), round(depth * upper / T30_DEPTH))
    if not all(1 <= layer <= depth for layer in layers):
        raise UsageError(f"layers must be between 1 and {depth} for this model")
    return replace(method, layers=layers)


@dataclass
class Pipeline:
    """A language model and a structure head on one device. Sequences must be in upper case."""

    model: Esm2
    method: Method
    scheduler: Scheduler
    head: StructureHead | None = None
    # Entered with the name of each stage. A benchmark replaces it with a timer.
    measure_stage: Callable[[str], AbstractContextManager[object]] = nullcontext

    @classmethod
    def load(
        cls,
        checkpoint: Checkpoint,
        method: Method,
        runtime: Runtime,
        weights: Weights | None = None,
        repr_layers: Collection[int] = (),
        recorded_configs: KernelConfigs | None = None,
    ) -> "Pipeline":
        """Load `checkpoint`, and the structure head in `weights`, onto the device of `runtime`.

        `repr_layers` are further layers whose hidden states `embed` returns. `recorded_configs` are
        the kernel configurations of a previous run, which replace autotuning.
        """
        device = choose_device(runtime)
        method = resolve_layers(method, checkpoint.depth)
        precision = choose_precision(runtime, device)
        repr_layers = {*repr_layers, *(method.layers or ())}
        head = None
        if weights:
            head = StructureHead.from_tensors(
                move_tensors(weights.tensors, device), DTYPES[precision]
            )
            repr_layers.update(head.repr_layers)
        model = load_esm2(checkpoint, repr_layers, device, precision, recorded_configs or {})
        token_bytes = _estimate_token_bytes(model, len(repr_layers), method.window)
        scheduler = Scheduler(method.window, choose_batch_tokens(runtime, device, token_bytes))
        return cls(model, method, scheduler, head)

    @property
    def device(self) -> torch.device:
        return self.model.embedding.device

    @property
    def batch_tokens(self) -> int:
        return self.scheduler.batch_tokens

    def run(self, sequences: Sequence[str]) -> Proteins:
        """Return the domains and vectors of `sequences`."""
        (proteins,) = self.run_chunks([sequences])
        return proteins

    def run_chunks(
        self,
        chunks: Iterable[Sequence[str]],
        on_progress: ResidueCallback = ignore_progress,
        keep_resident: bool = False,
    ) -> Iterator[Proteins]:
        """Yield `run` of each chunk. With `keep_resident`, arrays stay on the device too.

        The steps after the forward pass wait for the device many times. So on a GPU they run on a
        side stream, while the forward pass of the next batch, even of the next chunk, keeps it busy.
        """
        side_stream = get_side_stream(self.device)

        def start_batch(sequences: list[str]) -> _LaunchedBatch:
            batch = self.pack(sequences)
            with self.measure_stage("forward pass"):
                output = self.launch_forward(batch)
            return _LaunchedBatch(batch, output, side_stream.record_dependency())

        def finish_batch(
            plan: BatchPlan[ChunkResults], launched: _LaunchedBatch
        ) -> Proteins | None:
            proteins = None
            with side_stream.activate(launched.dependency):
                result = self.run_batch(launched.batch, require_finite(launched.output))
                if plan.is_last:
                    proteins = plan.chunk.assemble_proteins(plan.indices, result, keep_resident)
                else:
                    plan.chunk.add_batch(plan.indices, result)
            on_progress(int(plan.chunk.residue_counts[plan.indices].sum()))
            return proteins

        lookahead = 1 if self.device.type == "cuda" else 0
        results = map(ChunkResults.from_sequences, chunks)
        for proteins in self.scheduler.map_batches(results, start_batch, finish_batch, lookahead):
            if proteins is not None:
                record_current_stream(proteins.resident.values())
                yield proteins

    def map_batches(
        self, sequences: Sequence[str], compute: Callable[[Batch], T]
    ) -> Iterator[tuple[Ints, T]]:
        """Yield each batch's indices in `sequences` and `compute(batch)`, one batch at a time."""

        def finish_batch(plan: BatchPlan[SequenceChunk], batch: Batch) -> tuple[Ints, T]:
            with torch.no_grad():
                return plan.indices, compute(batch)

        chunks = [SequenceChunk(sequences)] if len(sequences) else []
        return self.scheduler.map_batches(chunks, self.pack, finish_batch, lookahead=0)

    def pack(self, sequences: Sequence[str]) -> Batch:
        """Tokenize `sequences` into one batch of windows on the device."""
        with self.measure_stage("pack"):
            return pack_batch(sequences, self.method.window, self.batch_tokens, self.device)

    def launch_forward(self, batch: Batch) -> ModelOutput:
        """Run the language model, and return without waiting for the device."""
        return embed(self.model, batch)

    def embed(self, batch: Batch) -> ModelOutput:
        """Run the language model, wait for it, and check that its output is finite."""
        return require_finite(self.launch_forward(batch))

    def find_segments(self, batch: Batch, output: ModelOutput) -> tuple[Graph, Segments]:
        """Return the top contacts, and the segments that RecCut finds with them."""
        offsets = batch.offsets
        protein = batch.protein_index
        with self.measure_stage("top contacts"):
            contacts = select_top_contacts(
                output.contact_band, offsets, protein, self.method.contacts_per_residue
            )
        with self.measure_stage("RecCut"):
            graph = add_backbone_edges(contacts, offsets, protein)
            raw_domains = reccut(graph, offsets, protein, self.method)
            return contacts, list_segments(raw_domains, offsets, protein)

    def compute_fingerprints(self, output: ModelOutput, segments: Segments) -> Tensor:
        """Return the fingerprints of `segments`, from the method's layers."""
        hidden_states = [output.layers[layer] for layer in self.method.layers or ()]
        return compute_fingerprints(hidden_states, segments)

    def run_batch(self, batch: Batch, output: ModelOutput | None = None) -> BatchResult:
        """Run every stage on `batch`. `output` is `embed(batch)`, if the caller already has it."""
        output = output or self.embed(batch)
        contacts, segments = self.find_segments(batch, output)
        with self.measure_stage("fingerprints"):
            arrays = {
                "size": segments.offsets.diff().int(),
                "dct": self.compute_fingerprints(output, segments),
            }
            intervals = list_intervals(segments, batch.offsets)
        if self.head:
            with self.measure_stage("structure head"):
                arrays |= self.head(output.layers, segments)
        domains = None
        if self.head and (boundary_model := self.head.boundary_model):
            with self.measure_stage("domain boundaries"):
                domains = boundary_model(batch, output.layers, contacts, segments, arrays)
        profile = None
        if self.head and (profile_encoder := self.head.profile_encoder):
            with self.measure_stage("profile codes"):
                profile = profile_encoder(output)
        return BatchResult(batch.offsets, segments.protein, intervals, arrays, domains, profile)


def _estimate_token_bytes(model: Esm2, repr_layer_count: int, window: int) -> int:
    """Return the peak device memory that each token of a batch needs."""
    row_count = ACTIVATION_ROWS + ROWS_PER_REPR_LAYER * repr_layer_count
    float_count = model.embedding.shape[1] * row_count + window * CONTACT_ROWS
    saved_qk_count = 2 * len(model.contact_weight) * model.rotary.head_dim
    return torch.float32.itemsize * float_count + model.dtype.itemsize * saved_qk_count
