"""The clusters of an earlier run, which `--update` extends."""

import os
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dctgpu.clustering.assignment import UNASSIGNED
from dctgpu.core.errors import InputError
from dctgpu.core.ragged import Ints
from dctgpu.database.id_lookup import find_rows
from dctgpu.formats.pair_lists import PairList, resolve_pairs
from dctgpu.formats.suffixes import infer_format


def read_previous_clusters(clusters: PairList, ids: pa.Array, source_name: str) -> Ints:
    """Return the index in `ids` of each id's representative, or UNASSIGNED.

    `clusters` holds pairs of a representative and a member. Those with an unknown id are skipped.
    """
    list_name = "update"
    if isinstance(clusters, str | os.PathLike):
        list_name = str(clusters)
        if infer_format(clusters) == "parquet":
            clusters = _read_parquet(list_name)
    find_ids = partial(find_rows, ids, source=source_name)
    sources = source_name, source_name
    try:
        listed, members = resolve_pairs(clusters, find_ids, find_ids, sources, list_name)
    except InputError as error:
        if f"is not in {source_name}" not in str(error):
            raise
        raise InputError(
            f"{error}; the input must hold the table's proteins too, and --domains must be given "
            "if the table holds domains, and only then"
        ) from None
    representatives = np.full(len(ids), UNASSIGNED)
    representatives[listed] = listed
    representatives[members] = listed
    conflicts = np.append(
        members[representatives[members] != listed], listed[representatives[listed] != listed]
    )
    if len(conflicts):
        raise InputError(
            f"{list_name}: {ids[conflicts[0]].as_py()!r} is in two clusters; each row must hold "
            "a representative and then one of its members"
        )
    return representatives


def _read_parquet(path: str) -> pa.Table:
    try:
        return pq.read_table(path, columns=["representative", "member"])
    except pa.ArrowInvalid:
        raise InputError(
            f"{path}: is not a Parquet table with the columns representative and member"
        ) from None
