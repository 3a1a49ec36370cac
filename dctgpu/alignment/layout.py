"""The columns of the aligner's two per-residue matrices.

Input features, from `InputEncoder`:

    principal components of the embeddings | contact features | contact neighbors

A profile, from `AlignerNetwork`:

      0 -  95   match features, of unit norm
     96 -  99   terms of the semiglobal model: self score, gap open, gap close, gap extend
    100 - 103   the same terms of the local model
    104 - 111   contact neighbors, copied from the input: 4 separations, then their 4 probabilities
"""

MATCH_FEATURE_DIM = 96
TERM_COUNT = 4
CONTACT_NEIGHBOR_COUNT = 4
CONTACT_NEIGHBOR_DIM = 2 * CONTACT_NEIGHBOR_COUNT
NETWORK_OUTPUT_DIM = MATCH_FEATURE_DIM + 2 * TERM_COUNT
PROFILE_DIM = NETWORK_OUTPUT_DIM + CONTACT_NEIGHBOR_DIM

# Of the input features.
NETWORK_INPUT_COLUMNS = slice(0, -CONTACT_NEIGHBOR_DIM)
# Of both matrices.
CONTACT_NEIGHBOR_COLUMNS = slice(-CONTACT_NEIGHBOR_DIM, None)
# Of a profile.
MATCH_FEATURE_COLUMNS = slice(0, MATCH_FEATURE_DIM)
SEMIGLOBAL_TERM_COLUMNS = slice(MATCH_FEATURE_DIM, MATCH_FEATURE_DIM + TERM_COUNT)
LOCAL_TERM_COLUMNS = slice(MATCH_FEATURE_DIM + TERM_COUNT, NETWORK_OUTPUT_DIM)
SELF_SCORE_TERM = 0  # the index among a model's terms
SEMIGLOBAL_SELF_SCORE_COLUMN = SEMIGLOBAL_TERM_COLUMNS.start + SELF_SCORE_TERM
LOCAL_SELF_SCORE_COLUMN = LOCAL_TERM_COLUMNS.start + SELF_SCORE_TERM


def get_term_columns(is_local: bool) -> slice:
    """Return the profile columns with the terms of the local or of the semiglobal model."""
    return LOCAL_TERM_COLUMNS if is_local else SEMIGLOBAL_TERM_COLUMNS
