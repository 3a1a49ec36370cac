"""The stages of a search: retrieve, align, score, re-rank, filter and format."""
