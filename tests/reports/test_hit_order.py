import numpy as np
import pyarrow as pa

from dctgpu.core.intervals import Intervals
from dctgpu.reports.hit_order import order_spans


def order_hits(domains_by_query, hits, max_evalue=1):
    """A hit is its query's index, its zero-based start and stop, and its E-value."""
    texts = [domain for domains in domains_by_query for domain in domains]
    domains = Intervals.from_text(pa.array(texts, pa.string()))
    domain_offsets = np.cumsum([0, *map(len, domains_by_query)])
    query_index, starts, stops, evalues = map(np.array, zip(*hits, strict=True))
    spans = np.stack([starts, stops], 1)
    order = order_spans(query_index, spans, evalues, domains, domain_offsets, max_evalue)
    return order.priorities.tolist(), order.is_domain_best.tolist()


def test_the_domains_take_turns():
    hits = [(0, 0, 100, 1e-9)] * 3 + [(0, 100, 200, 1e-5)] * 2
    assert order_hits([["1-100", "101-200"]], hits) == (
        [0, 2, 4, 1, 3],
        [True, False, False, True, False],
    )


def test_a_weak_hit_comes_early_only_as_the_best_of_its_domain():
    hits = [(0, 0, 100, 1e-9)] * 3 + [(0, 100, 200, 0.5)] * 2
    assert order_hits([["1-100", "101-200"]], hits)[0] == [0, 2, 3, 1, 4]
    assert order_hits([["1-100", "101-200"]], hits, max_evalue=0.01)[0] == [0, 1, 2, 3, 4]


def test_a_hit_to_a_nested_domain_does_not_cover_the_outer_one():
    hits = [(0, 50, 150, 1e-9), (0, 50, 150, 1e-8), (0, 0, 50, 1e-7)]
    assert order_hits([["1-50,151-200", "51-150"]], hits)[0] == [0, 2, 1]


def test_each_query_is_ordered_alone_even_without_domains():
    hits = [(0, 0, 50, 1e-9), (0, 0, 50, 1e-8), (2, 0, 50, np.nan), (2, 0, 50, np.nan)]
    assert order_hits([[], ["1-50"], ["1-50"]], hits) == ([0, 1, 0, 1], [False, False, True, False])
