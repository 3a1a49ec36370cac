import torch
from hypothesis import given
from hypothesis import strategies as st

from dctgpu.segmentation.contacts import Graph
from dctgpu.segmentation.domain_graph import DomainGraph, GraphSignals, agglomerate

# Two proteins of 40 residues, each with four fragments.
FRAGMENT = torch.arange(8).repeat_interleave(10)
PROTEIN = torch.arange(2).repeat_interleave(40)


def create_graph_inputs(seed):
    torch.manual_seed(seed)
    low = torch.randint(35, (60,)) + 40 * torch.randint(2, (60,))
    contacts = Graph(low, low + 5, torch.randint(101, (60,)))
    return contacts, GraphSignals(torch.randn(80, 3), torch.randn(80, 2), torch.randn(60, 1))


def compute_features_without_loops(graph):
    return graph.compute_edge_features()[graph.edges.low != graph.edges.high]


@given(st.integers(0, 1000))
def test_merged_nodes_have_the_features_of_one_fragment(seed):
    inputs = create_graph_inputs(seed)
    group = torch.randint(2, (8,))

    def score_edges(graph):
        return torch.where(group[graph.edges.low] == group[graph.edges.high], 1.0, -1.0)

    merged = agglomerate(DomainGraph.from_residues(FRAGMENT, PROTEIN, *inputs), score_edges)
    is_boundary = (group.diff() != 0) | (PROTEIN[::10].diff() != 0)
    assert torch.equal(merged.root.diff() != 0, is_boundary)
    assert (merged.edge_scores < 0).all()
    expected = DomainGraph.from_residues(merged.root[FRAGMENT], PROTEIN, *inputs)
    assert torch.equal(
        compute_features_without_loops(merged.graph), compute_features_without_loops(expected)
    )


@given(st.integers(0, 1000), st.integers(0, 6))
def test_unassigned_residues_take_their_edges_with_them(seed, dropped):
    inputs = create_graph_inputs(seed)
    complete = DomainGraph.from_residues(FRAGMENT, PROTEIN, *inputs).edges
    node = FRAGMENT.masked_fill(dropped == FRAGMENT, -1)
    graph = DomainGraph.from_residues(node, PROTEIN, *inputs)
    keep_mask = (complete.low != dropped) & (complete.high != dropped)
    assert graph.sizes.tolist() == [0 if index == dropped else 10 for index in range(8)]
    for actual, expected in zip(graph.edges, complete, strict=True):
        assert torch.equal(actual, expected[keep_mask])
