"""The columns of dctgpu's tables, with their Arrow types. `--help` imports this module."""

# Of `search` and `compare`. `retrieval/hit_table.py` computes them.
PAIR_COLUMNS = {
    "query": "string",
    "target": "string",
    "query_domain": "string",
    "target_domain": "string",
    "similarity": "double",
    "global_similarity": "double",
    "score": "double",
    "tm_score": "double",
    "evalue": "double",
    "direct_score": "double",
    "query_length": "int32",
    "target_length": "int32",
    "query_coverage": "double",
    "target_coverage": "double",
    "query_description": "string",
    "target_description": "string",
    "query_taxon": "int64",
    "target_taxon": "int64",
    "target_label": "string",
    "target_label_name": "string",
    "query_domains": "string",
    "query_disordered": "string",
}
DEFAULT_PAIR_COLUMNS = (
    "query",
    "target",
    "query_domain",
    "target_domain",
    "similarity",
    "global_similarity",
    "score",
    "tm_score",
    "evalue",
)
# Of `align`, and of `search` and `compare` by structure. `formats/alignments.py` computes them.
ALIGNMENT_COLUMNS = {
    "bits": "double",
    "identity": "double",
    "confidence": "double",
    "alignment_length": "int32",
    "mismatches": "int32",
    "gap_openings": "int32",
    "query_start": "int32",
    "query_end": "int32",
    "target_start": "int32",
    "target_end": "int32",
    "cigar": "string",
    "column_confidence": "string",
    "query_aln": "string",
    "target_aln": "string",
}
HIT_COLUMNS = {**PAIR_COLUMNS, **ALIGNMENT_COLUMNS}
COORDINATE_COLUMNS = ("query_start", "query_end", "target_start", "target_end")
COVERAGE_COLUMNS = ("query_coverage", "target_coverage")
CONFIDENCE_COLUMNS = ("confidence", "column_confidence")  # only the learned aligner has them
DEFAULT_STRUCTURE_COLUMNS = (
    *DEFAULT_PAIR_COLUMNS,
    "bits",
    "identity",
    *COORDINATE_COLUMNS,
    *COVERAGE_COLUMNS,
)
DEFAULT_ALIGNED_COLUMNS = (
    *DEFAULT_PAIR_COLUMNS,
    "bits",
    "identity",
    "confidence",
    *COORDINATE_COLUMNS,
    "cigar",
    *COVERAGE_COLUMNS,
)
M8_COLUMNS = (
    "query",
    "target",
    "identity",
    "alignment_length",
    "mismatches",
    "gap_openings",
    *COORDINATE_COLUMNS,
    "evalue",
    "bits",
)
# Of `search` with `a3m`, which has a row for each query. `retrieval/msa_table.py` computes them.
MSA_COLUMNS = {"query": "string", "sequence_count": "int32", "a3m": "large_string"}
DOMAIN_COLUMNS = {
    "id": "string",
    "length": "int32",
    "n_domains": "int32",
    "domains": "string",
    "boundaries": "string",
    "boundary_confidence": "string",
    "disordered": "string",
    "domain_sequences": "string",
}
CLUSTER_COLUMNS = {
    "representative": "string",
    "member": "string",
    "score": "double",
    "evalue": "double",
}
# Those of `formats/annotation_columns.py` that are no columns of hits.
_ANNOTATION_NAMES = ("domain_id", "label", "label_name", "probability", "query_sequence")
ALL_COLUMNS = {*HIT_COLUMNS, *_ANNOTATION_NAMES, *DOMAIN_COLUMNS, *CLUSTER_COLUMNS, "chopping"}
