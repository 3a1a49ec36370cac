"""Reports the ids of a user's list that match no protein."""

import logging

import numpy as np
import pyarrow as pa

from dctgpu.core.errors import InputError
from dctgpu.core.ragged import Ints
from dctgpu.formats.id_headings import is_id_heading

log = logging.getLogger(__name__)

_QUOTED_CHARACTERS = 60


def require_matched_id(ids: pa.Array, indices: Ints, list_name: str, source_name: str) -> None:
    """Raise unless one of `indices`, from a lookup of the non-empty `ids`, is not -1."""
    if (indices < 0).all():
        example = ids[-1].as_py()[:_QUOTED_CHARACTERS]
        raise InputError(f"{list_name}: none of its ids, such as {example!r}, is in {source_name}")


def report_unmatched_ids(ids: pa.Array, indices: Ints, list_name: str, source_name: str) -> None:
    """As `require_matched_id`, and warn of any other unmatched id but a heading."""
    require_matched_id(ids, indices, list_name, source_name)
    unmatched_rows = np.flatnonzero(indices < 0)
    if indices[0] < 0 and is_id_heading(ids[0].as_py()):
        unmatched_rows = unmatched_rows[1:]
    if len(unmatched_rows):
        log.warning(
            "%s: ids that are not in %s: %s, such as %r",
            list_name,
            source_name,
            f"{len(unmatched_rows):,}",
            ids[unmatched_rows[0]].as_py()[:_QUOTED_CHARACTERS],
        )
