"""The members that are clustered, proteins or domains, and the nodes of their graph.

A node is a distinct sequence. Nodes are numbered by the hash of that sequence, so a tie that an
index breaks is broken by content, and the first nodes of any set are a random sample of it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from dctgpu.core.config import COSINE_SCALE
from dctgpu.core.proteins import RESIDUE_COLUMNS, SCORE_BIAS_ARRAY, Proteins
from dctgpu.core.ragged import Ints, compute_list_indices, expand_ragged
from dctgpu.database.reader import Database
from dctgpu.database.records import Keys, hash_strings
from dctgpu.kernels.scan import Vectors
from dctgpu.retrieval.device_proteins import DeviceProteins
from dctgpu.retrieval.domain_vectors import extract_learned_domains
from dctgpu.retrieval.masked_segments import clear_masked_vectors

ARRAY_NAMES = ("structure", SCORE_BIAS_ARRAY, "size")
# Of a vector that is no evidence of homology. It still proposes neighbors, but cannot join them.
MIN_UNRELIABLE_BIAS = round(0.3 * COSINE_SCALE)


class _Block(NamedTuple):
    """The arrays of some members. The fields are those of `Members`."""

    keys: Keys  # the hashes of the sequences
    values: NDArray[np.int8]
    bias: NDArray[np.int32]
    stored_bias: NDArray[np.int32]
    has_vector: NDArray[np.bool_]


@dataclass(frozen=True)
class Members:
    """Members are in the database's order. Of those with one sequence, the lowest id is the node."""

    ids: pa.Array
    residues: pa.Table  # of each member: the RESIDUE_COLUMNS that the database has
    member_nodes: Ints  # the node of each member
    # For each node, on the host:
    node_members: Ints  # the member that stands for it
    lengths: Ints
    vectors: Vectors  # for the linkage
    stored_bias: NDArray[np.int32]  # for reported scores
    has_vector: NDArray[np.bool_]  # false where `vectors` holds a substitute

    @staticmethod
    def read(database: Database, domains: bool) -> "Members":
        """With `domains`, the members are the proteins' domains."""
        results = (_read_block(block, domains) for block in database.stream(None, ARRAY_NAMES))
        tables, blocks = zip(*results, strict=True)
        table = pa.concat_tables(tables).combine_chunks()
        arrays = _Block(*map(np.concatenate, zip(*blocks, strict=True)))
        del tables, blocks
        id_order = np.asarray(pc.sort_indices(table["id"]), np.int64)
        node_keys, first_rows = np.unique(arrays.keys[id_order], return_index=True)
        node_members = id_order[first_rows]
        values = torch.from_numpy(arrays.values[node_members])
        bias = torch.from_numpy(arrays.bias[node_members])
        return Members(
            ids=table["id"].combine_chunks(),
            residues=table.drop_columns("id"),
            member_nodes=np.searchsorted(node_keys, arrays.keys),
            node_members=node_members,
            lengths=np.asarray(pc.binary_length(table["sequence"]))[node_members],
            vectors=Vectors(values, bias),
            stored_bias=arrays.stored_bias[node_members],
            has_vector=arrays.has_vector[node_members],
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def node_count(self) -> int:
        return len(self.node_members)

    def take_stored_vectors(self, nodes: Ints) -> DeviceProteins:
        """Return `nodes` as proteins of one segment, on the host, with the vectors of a search."""
        values = self.vectors.values.numpy()[nodes] * self.has_vector[nodes, None]
        arrays = {"structure": values, SCORE_BIAS_ARRAY: self.stored_bias[nodes]}
        proteins = Proteins(pa.table({}), np.arange(len(nodes) + 1), arrays)
        return DeviceProteins.from_host(proteins, torch.device("cpu"))


def extract_named_domains(proteins: Proteins) -> Proteins:
    """Return the domains that `dctgpu domains` lists, as proteins with the ids ID_1, ID_2..."""
    domains = extract_learned_domains(proteins)
    _, positions = expand_ragged(np.asarray(pc.list_value_length(proteins.get_domains())))
    numbers = pa.array(positions + 1).cast(pa.string())
    ids = pc.binary_join_element_wise(domains.table["id"], numbers, "_")
    table = domains.table.drop_columns("id").add_column(0, "id", ids)
    return replace(domains, table=table)


def _read_block(block: Proteins, domains: bool) -> tuple[pa.Table, _Block]:
    proteins = clear_masked_vectors(block)
    domain_counts = np.asarray(pc.list_value_length(proteins.get_domains()))
    chain_values = proteins.arrays["structure"][proteins.offsets[1:] - 1]
    if domains:
        proteins = extract_named_domains(proteins)
        values = proteins.arrays["structure"]
        has_vector = np.count_nonzero(values, axis=1) > 0
        # A domain that no stored vector describes gets its chain's, negated. So its neighbors are
        # the like domains of similar chains, and not the other domains of its own.
        source_rows = compute_list_indices(domain_counts)[~has_vector]
        values[~has_vector] = -chain_values[source_rows]
        is_reliable = has_vector
    else:
        values = chain_values
        has_vector = np.ones(len(proteins), bool)
        is_reliable = domain_counts > 0  # all disordered proteins have similar vectors
    stored_bias = proteins.arrays[SCORE_BIAS_ARRAY][proteins.offsets[1:] - 1]
    bias = np.where(is_reliable, stored_bias, stored_bias.clip(min=MIN_UNRELIABLE_BIAS))
    keys = hash_strings(proteins.table["sequence"].to_pylist())
    arrays = _Block(keys, values, bias, stored_bias, has_vector)
    return _select_large_columns(proteins.table), arrays


def _select_large_columns(table: pa.Table) -> pa.Table:
    """Return the ids and residues with 64-bit offsets, so that all blocks fit one Arrow array."""
    columns = {"id": table["id"].cast(pa.large_string())}
    for name in RESIDUE_COLUMNS:
        if name in table.column_names:
            columns[name] = table[name].cast(pa.large_binary())
    return pa.table(columns)
