"""A database's vectors on a device. Those that fit stay there, and the rest are streamed."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from dctgpu.core.iterators import map_prefetched
from dctgpu.core.streams import get_side_stream, record_current_stream
from dctgpu.database.reader import Block, Database
from dctgpu.retrieval.device_proteins import DeviceProteins

T = TypeVar("T")

PREFETCH_DEPTH = {"cpu": 0, "cuda": 2}  # blocks that are read and uploaded while one is scanned
# A block's array is uploaded whole once this fraction of its proteins has been requested.
MIN_RESIDENT_FRACTION = 1 / 16


class _BlockKey(NamedTuple):
    first_protein: int
    protein_count: int

    @staticmethod
    def from_block(block: Block) -> "_BlockKey":
        return _BlockKey(block.first_protein, block.protein_count)


class _BlockRequest(NamedTuple):
    block: Block
    protein_indices: Tensor  # in the database
    is_resident: bool  # whether its rows are taken on the device, rather than on the host


def get_resident_capacity(device: torch.device) -> int:
    """In bytes. The other half of the free memory is for the model and the search's buffers."""
    return torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else 0


class VectorStore:
    def __init__(self, database: Database, device: torch.device) -> None:
        self.database = database
        self.device = device
        self._free_bytes = get_resident_capacity(device)
        self._resident: dict[_BlockKey, DeviceProteins] = {}
        self._request_counts: Counter[_BlockKey] = Counter()

    def stream_blocks(
        self, blocks: Sequence[Block], array_names: Collection[str]
    ) -> Iterator[DeviceProteins]:
        """Yield all proteins of each of `blocks`, with the arrays `array_names`."""

        def load_block(block: Block) -> tuple[Block, DeviceProteins | None]:
            missing_names = self._list_missing_arrays(block, array_names)
            if not missing_names:
                return block, None
            stored = self.database.read_block(block, (), missing_names)
            # `upload` stages each array in a pinned buffer, which torch reuses after the copy.
            with get_side_stream(self.device).activate():
                return block, DeviceProteins.from_host(stored, self.device)

        for block, loaded in map_prefetched(load_block, blocks, PREFETCH_DEPTH[self.device.type]):
            key = _BlockKey.from_block(block)
            proteins = self._resident[key] if loaded is None else self._add_arrays(key, loaded)
            yield proteins.select_arrays(array_names)

    def take(self, protein_indices: Tensor, array_names: Collection[str]) -> DeviceProteins:
        """Copy the arrays `array_names` of the proteins `protein_indices`, which must ascend."""
        requests = self._plan_requests(protein_indices, array_names)
        batches = []
        for is_resident, grouped in groupby(requests, lambda request: request.is_resident):
            group = list(grouped)
            if is_resident:
                blocks = self.stream_blocks([request.block for request in group], array_names)
                for request, proteins in zip(group, blocks, strict=True):
                    batches.append(
                        proteins.take(request.protein_indices - request.block.first_protein)
                    )
            else:
                indices = torch.cat([request.protein_indices for request in group])
                stored = self.database.take(indices.cpu().numpy(), (), array_names)
                batches.append(DeviceProteins.from_host(stored, self.device))
        return DeviceProteins.concatenate(batches)

    def _add_arrays(self, key: _BlockKey, loaded: DeviceProteins) -> DeviceProteins:
        """Join `loaded` with the block's resident arrays, and keep it resident if it fits."""
        tensors = [loaded.offsets, *loaded.arrays.values()]
        record_current_stream(tensors)
        resident_arrays = self._resident[key].arrays if key in self._resident else {}
        proteins = DeviceProteins(loaded.offsets, resident_arrays | loaded.arrays)
        byte_count = sum(tensor.nbytes for tensor in tensors)
        if byte_count <= self._free_bytes:
            self._free_bytes -= byte_count
            self._resident[key] = proteins
        return proteins

    def _plan_requests(
        self, protein_indices: Tensor, array_names: Collection[str]
    ) -> list[_BlockRequest]:
        """Split the ascending `protein_indices` by block, and decide which blocks to upload."""
        blocks = self.database.blocks
        block_starts = protein_indices.new_tensor([block.first_protein for block in blocks[1:]])
        bounds = torch.searchsorted(protein_indices, block_starts).tolist()
        free_bytes = self._free_bytes
        requests = []
        for block, indices in zip(blocks, protein_indices.tensor_split(bounds), strict=True):
            if len(indices) == 0:
                continue
            is_resident = True
            if missing_names := self._list_missing_arrays(block, array_names):
                key = _BlockKey.from_block(block)
                self._request_counts[key] += len(indices)
                requested_fraction = self._request_counts[key] / key.protein_count
                byte_count = _count_array_bytes(block, missing_names)
                is_resident = (
                    requested_fraction >= MIN_RESIDENT_FRACTION and byte_count <= free_bytes
                )
                if is_resident:
                    free_bytes -= byte_count
            requests.append(_BlockRequest(block, indices, is_resident))
        return requests

    def _list_missing_arrays(self, block: Block, array_names: Collection[str]) -> list[str]:
        resident = self._resident.get(_BlockKey.from_block(block))
        return [name for name in array_names if resident is None or name not in resident.arrays]


class DeviceCache(dict[torch.device, T]):
    """What a job keeps on each device. A pickled copy, as for a requeued Slurm task, is empty."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return DeviceCache, ()


def _count_array_bytes(block: Block, array_names: Collection[str]) -> int:
    return sum(chunk.files[f"{name}.npy"][0] for chunk in block.chunks for name in array_names)
