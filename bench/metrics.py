"""Accuracy measures, as the papers define them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.stats import rankdata

HitLists = Mapping[str, Sequence[str]]  # query -> targets, best first

SCOP_DEPTHS = (4, 3, 2)  # fields of a label that name the family, the superfamily and the fold
EVALUE_THRESHOLDS = (1, 0.01)
SWISS_PROT_PROTEIN_COUNT = 570_000
UNIREF50_PROTEIN_COUNT = 60_000_000


def group_hits(queries: Iterable[str], targets: Iterable[str]) -> HitLists:
    """Group the rows of a search by query, without self hits."""
    hit_lists = defaultdict(list)
    for query, target in zip(queries, targets, strict=True):
        if query != target:
            hit_lists[query].append(target)
    return hit_lists


def compute_auc(scores: Sequence[float], is_positive: Sequence[bool]) -> float:
    """Return the area under the ROC curve, from the Mann-Whitney U statistic."""
    positive_mask = np.asarray(is_positive, bool)
    positive_count = np.count_nonzero(positive_mask)
    negative_count = len(positive_mask) - positive_count
    rank_sum = rankdata(scores)[positive_mask].sum()
    u_statistic = rank_sum - positive_count * (positive_count + 1) / 2
    return float(u_statistic / positive_count / negative_count)


def truncate_label(label: str, depth: int) -> str:
    """Return the first `depth` fields of a dotted class such as `a.1.1.2`."""
    return ".".join(label.split(".")[:depth])


def compute_scop_sensitivity(
    hit_lists: HitLists, labels: Mapping[str, str], queries: Iterable[str] | None = None
) -> list[float]:
    """Foldseek's family, superfamily and fold sensitivity up to the first hit from another fold.

    Each level counts the pairs that are related at that level and no closer. Of `queries`, by default
    all of `labels`, those with pairs at all three count.
    """
    ancestors = {
        name: [truncate_label(label, depth) for depth in SCOP_DEPTHS]
        for name, label in labels.items()
    }
    group_sizes = Counter(group for groups in ancestors.values() for group in groups)
    sensitivities = []
    for query in queries or labels:
        groups = ancestors[query]
        relative_counts = np.diff([1, *(group_sizes[group] for group in groups)])
        hit_counts = np.zeros(len(SCOP_DEPTHS))
        for target in hit_lists.get(query, ()):
            is_same = [a == b for a, b in zip(groups, ancestors[target], strict=True)]
            if not any(is_same):
                break
            hit_counts[is_same.index(True)] += 1
        if relative_counts.all():
            sensitivities.append(hit_counts / relative_counts)
    return np.mean(sensitivities, 0).tolist()


def compute_auc1(hit_lists: HitLists, labels: Mapping[str, str]) -> tuple[float, float]:
    """Return the mean fraction of homologs above the first false hit, and the top-hit accuracy."""
    group_sizes = Counter(labels.values())
    fractions = []
    for query, label in labels.items():
        if group_sizes[label] > 1:
            is_correct = [labels[target] == label for target in hit_lists.get(query, ())]
            fractions.append([*is_correct, False].index(False) / (group_sizes[label] - 1))
    return float(np.mean(fractions)), np.count_nonzero(fractions) / len(fractions)


def compute_false_hit_ratios(false_evalues: Sequence[float], query_count: int) -> list[float]:
    """Return the false hits per query over the expected number, at each of `EVALUE_THRESHOLDS`."""
    evalues = np.asarray(false_evalues)
    return [
        np.count_nonzero(evalues <= threshold) / query_count / threshold
        for threshold in EVALUE_THRESHOLDS
    ]
