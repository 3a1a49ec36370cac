"""An append-only table of tensors: on the GPU while it fits, and then in a temporary file."""

import math
import os
import tempfile
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from dctgpu.core.device import download, upload
from dctgpu.core.errors import name_storage_errors

Fields = Mapping[str, tuple[torch.dtype, tuple[int, ...]]]  # the type and shape of a row's values

MAX_FREE_MEMORY_FRACTION = 0.25


def get_device_capacity(device: torch.device) -> int:
    """Return the bytes that a buffer may hold on `device`. Growing it briefly takes twice that."""
    if device.type != "cuda":
        return 0
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return int(free_bytes * MAX_FREE_MEMORY_FRACTION)


class RowBuffer:
    """Stores rows with the given `fields` as bytes, and returns them on `device`."""

    def __init__(self, fields: Fields, device: torch.device) -> None:
        self._fields = fields
        self._field_bytes = [dtype.itemsize * math.prod(shape) for dtype, shape in fields.values()]
        row_bytes = sum(self._field_bytes)
        self._max_device_rows = get_device_capacity(device) // row_bytes
        self._device_rows = torch.empty(0, row_bytes, dtype=torch.uint8, device=device)
        self._device_row_count = 0
        self._file_row_count = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (lives as long as the buffer)

    def __len__(self) -> int:
        return self._device_row_count + self._file_row_count

    def append(self, values: Mapping[str, Tensor]) -> None:
        """Add rows. `values` has a tensor for each field, which is converted to the field's type."""
        columns = [
            values[name].to(dtype).reshape(-1).view(torch.uint8).view(-1, byte_count)
            for (name, (dtype, _)), byte_count in zip(
                self._fields.items(), self._field_bytes, strict=True
            )
        ]
        rows = torch.cat(columns, 1)
        if self._file_row_count == 0 and self._reserve_rows(len(self) + len(rows)):
            self._device_rows[len(self) : len(self) + len(rows)] = rows
            self._device_row_count += len(rows)
        else:
            with name_storage_errors(tempfile.gettempdir()):
                self._file.seek(0, os.SEEK_END)
                self._file.write(download(rows).data)
                self._file.flush()
            self._file_row_count += len(rows)

    def take(self, row_indices: Tensor) -> dict[str, Tensor]:
        """Return a copy of the rows `row_indices`, as a tensor for each field."""
        if self._file_row_count == 0:
            rows = self._device_rows.index_select(0, row_indices)
        elif self._device_row_count == 0:
            rows = self._read_file(row_indices)
        else:
            is_in_file = row_indices >= self._device_row_count
            rows = self._device_rows.index_select(0, row_indices.masked_fill(is_in_file, 0))
            rows[is_in_file] = self._read_file(row_indices[is_in_file] - self._device_row_count)
        columns = rows.split(self._field_bytes, 1)
        return {
            name: column.clone(memory_format=torch.contiguous_format)
            .view(dtype)
            .view(len(rows), *shape)
            for (name, (dtype, shape)), column in zip(self._fields.items(), columns, strict=True)
        }

    def _reserve_rows(self, row_count: int) -> bool:
        """Grow the device buffer to `row_count` rows if possible, and return whether they fit."""
        if row_count > self._max_device_rows:
            return False
        if row_count > len(self._device_rows):
            capacity = min(2 * row_count, self._max_device_rows)
            try:
                grown = self._device_rows.new_empty(capacity, self._device_rows.shape[1])
            except torch.OutOfMemoryError:
                return False
            grown[: len(self)] = self._device_rows[: len(self)]
            self._device_rows = grown
        return True

    def _read_file(self, row_indices: Tensor) -> Tensor:
        shape = self._file_row_count, self._device_rows.shape[1]
        stored = np.memmap(self._file, np.uint8, "r", shape=shape)
        return upload(np.take(stored, row_indices.cpu().numpy(), 0), self._device_rows.device)
