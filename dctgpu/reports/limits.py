"""How much a report holds. The main output is never limited."""

MAX_PROTEINS = 200_000
MAX_SEARCH_HITS = 60_000


def get_hits_per_query(query_count: int) -> int:
    """Return the number of hits that a report of `query_count` queries lists for each."""
    return max(MAX_SEARCH_HITS // max(query_count, 1), 1)
