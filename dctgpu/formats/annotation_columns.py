"""The columns of `annotate`, with their Arrow types. `--help` imports this module."""

from dctgpu.formats.columns import HIT_COLUMNS

UNANNOTATED = "unannotated"  # the label of a domain without a significant hit
DISORDERED = "disordered"  # the label of a region that is in no domain

# These describe a row's best hit, as in `search` with the row's residues as the query.
BEST_HIT_COLUMNS = {
    name: column_type
    for name, column_type in HIT_COLUMNS.items()
    if not name.startswith("query")
    or name in ("query_coverage", "query_start", "query_end", "query_aln")
}
ANNOTATION_COLUMNS = {
    "query": "string",
    "query_domain": "string",
    "domain_id": "string",
    "label": "string",
    "label_name": "string",
    "probability": "double",
    "query_length": "int32",
    "query_description": "string",
    "query_sequence": "string",
    **BEST_HIT_COLUMNS,
}
DEFAULT_ANNOTATION_COLUMNS = (
    "query",
    "query_domain",
    "domain_id",
    "label",
    "label_name",
    "probability",
    "target",
    "target_domain",
    "score",
    "tm_score",
    "evalue",
    "identity",
    "query_coverage",
    "target_coverage",
)
PUBLISHED_ANNOTATION_COLUMNS = tuple(
    name
    for name in DEFAULT_ANNOTATION_COLUMNS
    if name not in ("domain_id", "label_name", "probability", "identity")
)
