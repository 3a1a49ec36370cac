"""One shard of a FAISS IVF index: inverted lists that hold the vectors' bytes unchanged.

No FAISS index takes int8 with L1, so a shard proposes candidates by L2, and the caller scores them
exactly. The centroids are rounded to int8, so that the scan kernel can find the nearest of them:
on a CPU that is many times faster than FAISS's float32 quantizer.
"""

import logging
import re
import struct
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from dctgpu.core.device import upload
from dctgpu.core.errors import DatabaseError, DctgpuError
from dctgpu.core.ragged import Ints, compute_inverse_order
from dctgpu.database.index_shards import IndexShard, verify_index_shard
from dctgpu.retrieval.centroids import create_assigner, find_nearest_centroids, fit_centroids

log = logging.getLogger(__name__)
T = TypeVar("T")

LIST_SIZE = 128  # the mean vector count of an inverted list
SAMPLES_PER_LIST = 16  # for k-means
FAISS_GPU_MAX_K = 2048  # FAISS's limit on k and on probes
MIN_PROBED_FRACTION = 0.5  # of a shard's lists, for a search on the GPU
GPU_SEARCH_BYTES = 1 << 29  # FAISS's scratch memory for one batch of queries
GPU_BYTES_PER_CANDIDATE = 18  # of that, for each query, probe and one of the k results
VECTOR_BATCH_SIZE = 1 << 14
ID_BYTES = 8
_FILE_HEADER = struct.Struct("<4siq")  # FAISS's: the index type, the dimension and the vector count
PARALLEL_OVER_QUERIES = 3  # in its default mode, FAISS's `search_preassigned` uses one thread
BYTE_OFFSET = 128  # the lists hold unsigned bytes


def load_faiss() -> Any:
    """Import FAISS, and give it torch's thread count."""
    try:
        import faiss
        import faiss.contrib.ivf_tools
    except ImportError:
        raise DctgpuError(
            "an index needs FAISS: in dctgpu's source directory, "
            "run pip install '.[cuda]' with a GPU, or '.[cpu]'"
        ) from None
    faiss.omp_set_num_threads(torch.get_num_threads())
    return faiss


def has_gpu_faiss(device: torch.device) -> bool:
    return device.type == "cuda" and load_faiss().get_num_gpus() > 0


def build_index_shard(
    read_vectors: Callable[[], Iterator[Tensor]], ids: Tensor, path: Path, device: torch.device
) -> None:
    """Train and fill an index on `device`, and write it to `path`.

    `read_vectors()` yields the int8 vectors in batches, on any device; it is called several times,
    so that only the lists hold all vectors. `ids` holds the id to store with each vector.
    """

    def iterate_batches() -> Iterator[Tensor]:
        for vectors in read_vectors():
            yield from vectors.split(VECTOR_BATCH_SIZE)

    faiss = load_faiss()
    list_count = max(len(ids) // LIST_SIZE, 1)
    centroids = fit_centroids(
        _sample_rows(iterate_batches(), len(ids), list_count * SAMPLES_PER_LIST, device), list_count
    )
    index = _create_index(centroids)

    def fill_on_gpu(gpu_index: Any) -> Any:
        for batch in iterate_batches():
            batch_ids = ids[gpu_index.ntotal : gpu_index.ntotal + len(batch)]
            gpu_index.add_with_ids(_to_unsigned(batch.to(device)), batch_ids.to(device))
        return faiss.index_gpu_to_cpu(gpu_index)

    def fill_on_cpu() -> Any:
        assign = create_assigner(centroids)
        assignments = torch.cat([assign(batch.to(device)).cpu() for batch in iterate_batches()])
        for list_index, size in enumerate(assignments.bincount().tolist()):
            # Reserves the capacity: lists that grow on demand would take twice the memory.
            index.invlists.resize(list_index, size)
            index.invlists.resize(list_index, 0)
        for batch in iterate_batches():
            rows = slice(index.ntotal, index.ntotal + len(batch))
            faiss.contrib.ivf_tools.add_preassigned(
                index,
                _to_unsigned(batch.cpu()).numpy(),
                assignments[rows].numpy(),
                ids[rows].numpy(),
            )
        return index

    filled_index = _run_on_gpu(index, device, fill_on_gpu)
    if filled_index is None:
        filled_index = fill_on_cpu()
    try:
        faiss.write_index(filled_index, str(path))
    except RuntimeError:
        raise DatabaseError(f"{path.parent}: cannot write the index; is the disk full?") from None


def search_index_shard(
    shard: IndexShard, queries: Tensor, k: int, probes: int
) -> tuple[Tensor, Tensor]:
    """Return the squared L2 distances and the ids of the `k` nearest vectors in `probes` lists.

    `queries` is (query_count, dim) int8. Both results are (query_count, k), on its device. An id is
    -1 where the probed lists hold fewer than `k` vectors.
    """
    device = queries.device
    index = _open_index(shard)
    index.nprobe = min(probes, index.nlist)
    centroids = (index.quantizer.reconstruct_n(0, index.nlist) - BYTE_OFFSET).astype(np.int8)
    lists = find_nearest_centroids(queries, upload(centroids, device), index.nprobe).cpu().numpy()

    def search_on_gpu(gpu_index: Any) -> tuple[Tensor, Tensor]:
        gpu_index.nprobe = index.nprobe
        probe_bytes = GPU_BYTES_PER_CANDIDATE * max(k, LIST_SIZE)
        batch_size = max(GPU_SEARCH_BYTES // (index.nprobe * probe_bytes), 1)
        results = [gpu_index.search(_to_unsigned(batch), k) for batch in queries.split(batch_size)]
        distances, ids = zip(*results, strict=True)
        return torch.cat(distances), torch.cat(ids)

    # A GPU index is a copy of every list, which pays only if the search reads most of them.
    probed_lists = np.unique(lists)
    is_worth_copying = len(probed_lists) > MIN_PROBED_FRACTION * index.nlist
    verify_index_shard(shard, None if is_worth_copying else _locate_lists(index, probed_lists))
    fits_gpu = max(k, index.nprobe) <= FAISS_GPU_MAX_K
    if is_worth_copying and fits_gpu and (results := _run_on_gpu(index, device, search_on_gpu)):
        return results
    return _search_on_cpu(index, queries, lists, k)


def _search_on_cpu(index: Any, queries: Tensor, lists: Ints, k: int) -> tuple[Tensor, Tensor]:
    """`lists`, (query_count, probes), holds the lists that each query probes."""
    order = np.argsort(lists[:, 0])  # similar queries in turn, while their lists are in the cache
    centroid_distances = np.zeros(lists.shape, np.float32)  # FAISS reads them only for residuals
    index.parallel_mode = PARALLEL_OVER_QUERIES
    host_queries = _to_unsigned(queries.cpu()).numpy()
    distances, ids = index.search_preassigned(
        host_queries[order], k, lists[order], centroid_distances
    )
    inverse_order = compute_inverse_order([order])
    return (
        upload(distances[inverse_order], queries.device),
        upload(ids[inverse_order], queries.device),
    )


def _create_index(centroids: Tensor) -> Any:
    """Return an empty index with a list for each of `centroids`."""
    faiss = load_faiss()
    list_count, dim = centroids.shape
    quantizer = faiss.IndexFlatL2(dim)
    quantizer.add(_to_unsigned(centroids).cpu().numpy())
    encoding = faiss.ScalarQuantizer.QT_8bit_direct
    by_residual = False
    index = faiss.IndexIVFScalarQuantizer(
        quantizer, dim, list_count, encoding, faiss.METRIC_L2, by_residual
    )
    index.is_trained = True
    return index


def _open_index(shard: IndexShard) -> Any:
    """Map the lists, which are at the end of the file, and verify and read what precedes them."""
    faiss = load_faiss()
    data = shard.file.map_verified(np.array([[0, _FILE_HEADER.size]]))
    _, dim, vector_count = _FILE_HEADER.unpack_from(data.data)
    verify_index_shard(shard, np.array([[0, len(data) - vector_count * (dim + ID_BYTES)]]))
    return faiss.read_index(str(shard.path), faiss.IO_FLAG_MMAP | faiss.IO_FLAG_READ_ONLY)


def _locate_lists(index: Any, list_indices: Ints) -> Ints:
    """Return the byte range of each list in the file, (list_count, 2)."""
    mapped_lists = load_faiss().downcast_InvertedLists(index.invlists).lists
    entry_bytes = index.d + ID_BYTES
    headers = [mapped_lists.at(list_index) for list_index in list_indices.tolist()]
    return np.array([[head.offset, head.offset + head.size * entry_bytes] for head in headers])


def _to_unsigned(vectors: Tensor) -> Tensor:
    return vectors.float().add_(BYTE_OFFSET)


def _run_on_gpu(index: Any, device: torch.device, operation: Callable[[Any], T]) -> T | None:
    """Apply `operation` to a copy of `index` on `device`. None without faiss-gpu, or out of memory."""
    if not has_gpu_faiss(device):
        return None
    torch.cuda.empty_cache()  # FAISS allocates outside torch's pool
    try:
        return operation(load_faiss().index_cpu_to_gpu(_get_gpu_resources(), device.index, index))
    except RuntimeError as error:  # FAISS has no exception type for a failed allocation
        if not re.search("alloc fail|out of memory", str(error)):
            raise
        log.warning("FAISS is out of memory on %s; using the CPU for this index shard", device)
        return None


@cache
def _get_gpu_resources() -> Any:
    import faiss.contrib.torch_utils  # noqa: F401  (lets a GPU index take device tensors)

    return load_faiss().StandardGpuResources()


def _sample_rows(
    batches: Iterator[Tensor], row_count: int, sample_size: int, device: torch.device
) -> Tensor:
    """Return `sample_size` of the `row_count` rows of `batches`, in random order."""
    rank = torch.randperm(row_count, generator=torch.Generator().manual_seed(0))
    samples = []
    start = 0
    for batch in batches:
        samples.append(batch[rank[start : start + len(batch)] < sample_size].to(device))
        start += len(batch)
    return torch.cat(samples)[rank[rank < sample_size].argsort()]
