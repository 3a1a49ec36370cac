"""The domain architecture of each protein, from the rows of `annotate`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.intervals import Intervals, create_list_array
from dctgpu.core.ragged import compute_offsets
from dctgpu.formats.annotation_columns import DISORDERED, UNANNOTATED
from dctgpu.formats.domain_text import LIST_SEPARATOR

INPUT_SCHEMA = pa.schema(dict.fromkeys(("query", "query_domain", "label", "label_name"), "string"))
ARCHITECTURE_SCHEMA = pa.schema(
    {
        "query": "string",
        "length": "int32",
        "n_domains": "int32",
        "domains": "string",
        "architecture": "string",
        "architecture_names": "string",
        "annotated_fraction": "double",
    }
)


def summarize_architectures(rows: pa.Table) -> pa.Table:
    """Return a row for each protein. `rows` hold all regions of each, together and by position."""
    if len(rows) == 0:
        return ARCHITECTURE_SCHEMA.empty_table()
    columns = {name: rows[name].combine_chunks() for name in INPUT_SCHEMA.names}
    proteins = pc.run_end_encode(columns["query"])
    offsets = np.append(0, proteins.run_ends)
    sizes = Intervals.from_text(columns["query_domain"]).count_residues()
    is_domain = np.asarray(pc.not_equal(columns["label"], DISORDERED))
    is_annotated = is_domain & np.asarray(pc.not_equal(columns["label"], UNANNOTATED))
    domain_offsets = compute_offsets(is_domain)[offsets]
    lengths = np.add.reduceat(sizes, offsets[:-1])

    def join_domains(values: pa.Array) -> pa.Array:
        entries = pc.replace_substring(values.filter(is_domain), LIST_SEPARATOR, ",")
        return pc.binary_join(create_list_array(domain_offsets, entries), LIST_SEPARATOR)

    arrays = [
        proteins.values,
        lengths,
        np.diff(domain_offsets),
        join_domains(columns["query_domain"]),
        join_domains(columns["label"]),
        join_domains(pc.coalesce(columns["label_name"], columns["label"])),
        np.add.reduceat(sizes * is_annotated, offsets[:-1]) / lengths,
    ]
    return pa.table(arrays, schema=ARCHITECTURE_SCHEMA)
