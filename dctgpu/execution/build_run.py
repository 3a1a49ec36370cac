"""One run of a build job, from reading its input to marking the job finished.

A job's input chunks depend only on its input and on the chunks that preceded the job. So a job
resumes by reading its input again, and skipping each input chunk that is already stored.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from hashlib import blake2b
from typing import TYPE_CHECKING

import numpy as np

from dctgpu.core.config import Runtime
from dctgpu.core.errors import DatabaseError
from dctgpu.core.proteins import Proteins
from dctgpu.database.chunks import load_deduplicator
from dctgpu.database.heads import read_head
from dctgpu.database.manifest import BuildJob, Manifest, Provenance
from dctgpu.database.replacement import replace_proteins
from dctgpu.database.writer import DatabaseWriter
from dctgpu.execution.chunk_reader import (
    INPUT_DIGEST_BYTES,
    ChunkReader,
    InputChunk,
    create_no_records_error,
)
from dctgpu.execution.chunk_size import choose_chunk_residues
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.model_spec import ModelSpec
from dctgpu.execution.progress import ProgressCallback, ProgressTracker
from dctgpu.execution.workers import Shard, map_chunks
from dctgpu.formats.record_reader import RecordReader

if TYPE_CHECKING:
    from dctgpu.execution.indexer import Indexer


def choose_build_job(
    manifest: Manifest, runtime: Runtime, shard: Shard, chunk_residues: int | None, is_restart: bool
) -> BuildJob:
    """Return the job of `manifest` if it is to be resumed, else a new one with these settings."""
    # A shard has a single job, since the other shards could not know which records it had seen.
    if manifest.job and not is_restart and (not manifest.is_finished or shard.count > 1):
        return manifest.job
    return BuildJob(
        first_chunk=len(manifest.exclude_unfinished_job().chunks),
        chunk_residues=chunk_residues or choose_chunk_residues(runtime),
        shard=(shard.index, shard.count),
    )


def validate_records(record_reader: RecordReader) -> None:
    """Read the input to its end, so that an `InputError` precedes any deletion."""
    for _ in record_reader.read_batches():
        pass


class BuildRun:
    """Computes and stores the input chunks that a job lacks.

    Args:
        writer: Of the locked database. Its manifest gets `job`, which the first commit stores.
        job: From `choose_build_job`.
        record_reader: The job's whole input.
        is_restart: Whether `job` replaces an unfinished one, whose chunks are then dropped.
        progress: The user's progress callback.
        is_replacing: Whether `replace_proteins` will be called.
    """

    def __init__(
        self,
        writer: DatabaseWriter,
        job: BuildJob,
        record_reader: RecordReader,
        is_restart: bool,
        progress: ProgressCallback | None,
        is_replacing: bool = False,
    ) -> None:
        # A restart's first commit drops the unfinished job, so the input must be valid by then.
        # A file is validated first. A pipe can be read only once, so commits wait for its end.
        self._defers_commits = is_restart and not record_reader.is_rereadable
        if is_restart and not self._defers_commits:
            validate_records(record_reader)
        retained = writer.manifest.exclude_unfinished_job() if is_restart else writer.manifest
        writer.manifest = replace(retained, job=job)
        self._writer = writer
        self._job = job
        self._shard = Shard(*job.shard)
        self._stored_chunks = retained.chunks[job.first_chunk :]  # by earlier runs of the job
        self._input_hash = blake2b(digest_size=INPUT_DIGEST_BYTES)
        self._input_protein_count = 0  # of all shards
        deduplicator = load_deduplicator(writer.path, retained.chunks[: job.first_chunk])
        deduplicator.marked_keys = [] if is_replacing else None
        self.chunk_reader = ChunkReader(record_reader, deduplicator, job.chunk_residues)
        self.tracker = ProgressTracker(progress, self._estimate_residue_count)
        self.added_protein_count = 0

    def complete_job(self, runtime: Runtime, indexer: "Indexer | None") -> None:
        """Compute the missing chunks with `runtime`. An `indexer` indexes them as they come.

        The writer's next commit marks the job finished.
        """
        self._compute_chunks(self._create_spec(runtime, indexer is not None), indexer)
        if self._input_protein_count == 0 and self._writer.manifest.protein_count == 0:
            raise create_no_records_error(self.chunk_reader.record_reader.name)
        input_digest = self._input_hash.hexdigest()
        if self._job.input_digest not in (None, input_digest):
            raise self._create_changed_input_error()
        finished_job = replace(self._job, input_digest=input_digest)
        self._writer.manifest = replace(self._writer.manifest, job=finished_job)

    def replace_proteins(self) -> int:
        """After `complete_job`, let the input's sequences take over their ids; return how many did."""
        deduplicator = self.chunk_reader.deduplicator
        assert deduplicator.marked_keys is not None
        earlier_chunks = self._writer.manifest.chunks[: self._job.first_chunk]
        earlier_count = sum(chunk.protein_count for chunk in earlier_chunks)
        moved_indices = replace_proteins(self._writer, np.concatenate(deduplicator.marked_keys))
        restored_count = int(np.count_nonzero(moved_indices >= earlier_count))  # lost their ~suffix
        deduplicator.renamed_count = max(deduplicator.renamed_count - restored_count, 0)
        return len(moved_indices)

    def _create_spec(self, runtime: Runtime, keep_resident: bool) -> ModelSpec:
        config = self._writer.manifest.config
        provenances = [chunk.provenance for chunk in self._stored_chunks if chunk.provenance]
        return ModelSpec(
            config,
            runtime,
            read_head(self._writer.path, config),
            keep_resident=keep_resident,
            previous_provenance=provenances[-1] if provenances else None,
        )

    def _compute_chunks(self, spec: ModelSpec, indexer: "Indexer | None") -> None:
        """A thread writes each chunk while the device computes the next."""
        with ThreadPoolExecutor(max_workers=1) as write_pool:
            pending_write: Future[None] | None = None
            for input_chunk, (proteins, provenance) in map_chunks(
                _attach_provenance, self._read_missing_chunks(), spec, self.tracker.add_residues
            ):
                if pending_write:
                    pending_write.result()
                pending_write = write_pool.submit(
                    self._store_chunk, input_chunk, proteins, provenance
                )
                if indexer:
                    indexer.cache_vectors(input_chunk.digest, proteins.resident)
                    if indexer.is_cache_full:
                        pending_write.result()
                        indexer.update_index(self._writer.manifest, is_final=False)
            if pending_write:
                pending_write.result()

    def _read_missing_chunks(self) -> Iterator[InputChunk]:
        """Yield this shard's input chunks that are not stored, and verify those that are."""
        stored_digests = {chunk.index_in_job: chunk.input_digest for chunk in self._stored_chunks}
        for input_chunk in self.chunk_reader:
            digest = input_chunk.digest
            self._input_hash.update(digest.encode())
            self._input_protein_count += len(input_chunk.records)
            if input_chunk.index in stored_digests:
                if stored_digests.pop(input_chunk.index) != digest:
                    raise self._create_changed_input_error()
                self.tracker.reused_residue_count += input_chunk.residue_count
            elif self._shard.includes_chunk(input_chunk.index):
                if self._job.input_digest is not None:  # a finished job lacks no chunk
                    raise self._create_changed_input_error()
                yield input_chunk
        if stored_digests:
            raise self._create_changed_input_error()

    def _create_changed_input_error(self) -> DatabaseError:
        if self._job.input_digest is None:
            remedy = "give that one, or pass --restart to drop what the build has stored"
        else:
            remedy = "it is a finished shard, so name another database, or delete this one"
        job_kind = "unfinished append" if self._job.first_chunk else "build"
        return DatabaseError(
            f"{self._writer.path}: the input is not the one that this {job_kind} began with; {remedy}"
        )

    def _store_chunk(
        self, input_chunk: InputChunk, proteins: Proteins, provenance: Provenance | None
    ) -> None:
        self._writer.add_chunk(
            proteins,
            input_chunk.skipped,
            index_in_job=input_chunk.index,
            input_digest=input_chunk.digest,
            provenance=provenance,
        )
        if self._writer.manifest.protein_count and not self._defers_commits:
            self._writer.commit()
        self.added_protein_count += len(proteins)

    def _estimate_residue_count(self) -> int | None:
        total = self.chunk_reader.expected_residue_count
        return None if total is None else total // self._shard.count


def _attach_provenance(
    loader: ModelLoader, input_chunk: InputChunk, proteins: Proteins
) -> tuple[Proteins, Provenance | None]:
    """An input chunk of only skipped records has no provenance, since it loads no model."""
    return proteins, loader.provenance if len(input_chunk.records) else None
