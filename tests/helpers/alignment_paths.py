"""Enumerates every alignment of a small pair, as an oracle for the dynamic programming code."""

from itertools import combinations, pairwise


def list_paths(query_length, target_length):
    """Return the (query_positions, target_positions) of each alignment path."""
    return [
        (list(query_positions), list(target_positions))
        for cell_count in range(1, min(query_length, target_length) + 1)
        for query_positions in combinations(range(query_length), cell_count)
        for target_positions in combinations(range(target_length), cell_count)
    ]


def compute_path_weight(scores, query_positions, target_positions):
    """Return 2 ** score of a path through pair 0, as `kernels.forward_backward` defines it."""
    query_open, query_close = scores.query_gaps[0].tolist()
    target_open, target_close = scores.target_gaps[0].tolist()
    weight = 2 ** float(scores.match[0, query_positions, target_positions].sum())
    cells = zip(query_positions, target_positions, strict=True)
    for (i, j), (next_i, next_j) in pairwise(cells):
        gap_score = query_open[i] + target_open[j] + query_close[next_i] + target_close[next_j]
        diagonal_weight = 1 if (next_i, next_j) == (i + 1, j + 1) else 0
        weight *= diagonal_weight + 2**gap_score
    return weight
