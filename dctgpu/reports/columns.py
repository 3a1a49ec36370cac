"""The columns that each command's report reads."""

from collections.abc import Sequence

from dctgpu.core.errors import UsageError

_HIT_COLUMNS = (
    "query",
    "query_description",
    "query_length",
    "query_domain",
    "target",
    "target_description",
    "target_length",
    "target_domain",
    "score",
    "tm_score",
    "evalue",
    "bits",
    "identity",
    "query_coverage",
    "target_coverage",
    "query_start",
    "query_end",
    "target_start",
    "target_end",
    "query_aln",
    "target_aln",
)
REPORT_COLUMNS = {
    "annotate": (*_HIT_COLUMNS, "domain_id", "label", "label_name", "probability"),
    "search": (*_HIT_COLUMNS, "target_label", "target_label_name", "target_taxon", "confidence"),
    "domains": (
        "id",
        "description",
        "length",
        "domains",
        "boundaries",
        "boundary_confidence",
        "disordered",
    ),
}
# What `hit_details.py` adds to the columns of `search`.
HIT_DETAIL_COLUMNS = (
    "query_domains",
    "query_disordered",
    "rank",
    "priority",
    "omitted_count",
    "alignment",
)
# Without one of its other columns, a report only shows less.
_REQUIRED_COLUMNS = {
    "annotate": ("query", "query_domain", "label"),
    "search": ("query", "target"),
    "domains": ("id", "length", "domains"),
}


def infer_command(column_names: Sequence[str]) -> str:
    """Return the command whose report suits a table with these columns."""
    for command, required in _REQUIRED_COLUMNS.items():
        if set(required) <= set(column_names):
            return command
    choices = "; ".join(
        f"{', '.join(required)} of {command}" for command, required in _REQUIRED_COLUMNS.items()
    )
    raise UsageError(f"an HTML report needs one of these sets of columns: {choices}")
