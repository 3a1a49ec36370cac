import torch

from dctgpu.retrieval import centroids


def create_clustered_vectors(count, seed):
    centers = torch.randint(-60, 60, (40, 32), generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randint(-30, 30, (count, 32), generator=generator)
    return (centers[torch.randint(len(centers), (count,), generator=generator)] + noise).char()


def test_the_tree_finds_the_nearest_centroid_among_a_constant_number(monkeypatch):
    monkeypatch.setattr(centroids, "GROUP_SIZE", 16)
    monkeypatch.setattr(centroids, "PROBED_GROUPS", 3)
    monkeypatch.setattr(centroids, "BATCH_SIZE", 300)
    points = create_clustered_vectors(640, seed=1)
    vectors = create_clustered_vectors(1000, seed=2)
    assign = centroids.create_assigner(points)
    distance_counts = []
    compute_distances = centroids._Points.compute_distances

    def count_distances(*arguments):
        distances = compute_distances(*arguments)
        distance_counts.append(distances.numel())
        return distances

    monkeypatch.setattr(centroids._Points, "compute_distances", count_distances)
    expected = torch.cdist(vectors.float(), points.float()).argmin(1)
    assert (assign(vectors) == expected).float().mean() > 0.97
    assert sum(distance_counts) < len(vectors) * len(points) / 5


def test_identical_vectors_leave_groups_empty(monkeypatch):
    monkeypatch.setattr(centroids, "GROUP_SIZE", 2)
    vectors = torch.ones(100, 8, dtype=torch.int8)
    fitted = centroids.fit_centroids(vectors, 50)
    assert torch.equal(fitted[centroids.create_assigner(fitted)(vectors)], vectors)
