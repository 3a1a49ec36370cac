"""Residue-by-residue maps: a protein's contacts with its domains, and an alignment's posteriors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from numpy.typing import NDArray

from dctgpu.core.ragged import Ints
from dctgpu.plots.figures import escape_label, find_label_runs, get_color

MIN_DRAWN_PROBABILITY = 0.01
MAX_MAP_PIXELS = 500  # along one side; finer pixels would vanish when the figure is scaled down
MAX_LEGEND_ENTRIES = 12
MAX_SHORT_LABEL_LENGTH = 19  # three such labels fit across the legend
MAP_WIDTH_INCHES = 7
CONTACT_MAP_HEIGHT_INCHES = 6.8

_RED_COLOR_INDEX = 3


@dataclass(frozen=True)
class SparseMatrix:
    """Probabilities in coordinate format, with indices from 0."""

    shape: tuple[int, int]
    rows: Ints
    columns: Ints
    values: NDArray[np.float32]

    @staticmethod
    def from_dense(probabilities: NDArray[np.float32]) -> "SparseMatrix":
        """Keep the entries over `MIN_DRAWN_PROBABILITY`."""
        rows, columns = (probabilities > MIN_DRAWN_PROBABILITY).nonzero()
        row_count, column_count = probabilities.shape
        return SparseMatrix((row_count, column_count), rows, columns, probabilities[rows, columns])

    @staticmethod
    def from_band(band: NDArray[np.float32], first_diagonal: int) -> "SparseMatrix":
        """As `from_dense`, where `band[i, k]` is the entry (i, i + first_diagonal + k)."""
        entries = SparseMatrix.from_dense(band)
        columns = entries.rows + first_diagonal + entries.columns
        return SparseMatrix((len(band), len(band)), entries.rows, columns, entries.values)

    def symmetrize(self) -> "SparseMatrix":
        """Add the mirror image of each entry of a triangular matrix."""
        rows = np.append(self.rows, self.columns)
        columns = np.append(self.columns, self.rows)
        return SparseMatrix(self.shape, rows, columns, np.tile(self.values, 2))


def draw_contact_map(
    protein_id: str,
    contacts: SparseMatrix,
    labels: Ints,
    domains: Sequence[str],
    residue_names: Sequence[str] | None = None,
) -> Figure:
    """Draw the upper triangle `contacts` and its mirror image, with a box for each domain.

    `labels` holds each residue's index in `domains`, which are the legend's texts, or -1.
    `residue_names` are a structure's residue numbers. Its contacts are binary: it has no color bar.
    """
    figure = Figure((MAP_WIDTH_INCHES, CONTACT_MAP_HEIGHT_INCHES), layout="constrained")
    axes = figure.subplots()
    colorbar_label = None if residue_names else "contact probability"
    _draw_sparse_matrix(axes, contacts.symmetrize(), colorbar_label)
    _draw_domain_boxes(axes, labels, len(domains))
    if residue_names:
        _set_tick_labels(axes, residue_names)
    name = escape_label(protein_id, max_length=45)
    noun = "domain" if len(domains) == 1 else "domains"
    title = f"{name}: {len(labels):,} residues, {len(domains)} {noun}"
    axes.set(title=title, xlabel="residue", ylabel="residue")
    if 0 < len(domains) <= MAX_LEGEND_ENTRIES:
        _add_domain_legend(figure, domains)
    return figure


def draw_alignment_map(
    query_id: str,
    target_id: str,
    posteriors: SparseMatrix,
    query_positions: Ints,
    target_positions: Ints,
    title: str,
) -> Figure:
    """Draw `posteriors`, of shape (query, target), and mark the aligned positions, from 0."""
    figure = Figure((MAP_WIDTH_INCHES, _compute_height(*posteriors.shape)), layout="constrained")
    axes = figure.subplots()
    _draw_sparse_matrix(axes, posteriors, "probability of being aligned")
    # Markers on the top and right edges show the alignment without covering the map.
    style: dict[str, Any] = {
        "color": get_color(_RED_COLOR_INDEX),
        "marker": "s",
        "markersize": 2,
        "linestyle": "",
        "clip_on": False,
    }
    edge = np.ones(len(query_positions))
    axes.plot(target_positions + 1, edge, transform=axes.get_xaxis_transform(), **style)
    style["label"] = "aligned residues"
    axes.plot(edge, query_positions + 1, transform=axes.get_yaxis_transform(), **style)
    axes.set(
        title=title,
        ylabel=escape_label(query_id, max_length=40),
        xlabel=escape_label(target_id),
        aspect="auto",
    )
    figure.legend(loc="outside lower center", frameon=False, markerscale=3)
    return figure


def _compute_height(row_count: int, column_count: int) -> float:
    """Return the figure height, in inches, that gives the map square pixels, within limits."""
    map_width = 5.5
    margin_height = 1.2
    height = map_width * row_count / column_count + margin_height
    return float(np.clip(height, a_min=3, a_max=8))


def _draw_sparse_matrix(axes: Axes, matrix: SparseMatrix, colorbar_label: str | None) -> None:
    """Draw at residue numbers from 1. A pixel that covers several entries shows their maximum."""
    row_count, column_count = matrix.shape
    stride = math.ceil(max(matrix.shape) / MAX_MAP_PIXELS)
    image_height = math.ceil(row_count / stride)
    image_width = math.ceil(column_count / stride)
    pixels = np.zeros((image_height, image_width), np.float32)
    np.maximum.at(pixels, (matrix.rows // stride, matrix.columns // stride), matrix.values)
    # Residue r extends from r - 0.5 to r + 0.5.
    extent = (0.5, image_width * stride + 0.5, image_height * stride + 0.5, 0.5)
    image = axes.imshow(pixels, "Greys", vmin=0, vmax=1, extent=extent, interpolation="nearest")
    axes.set(xlim=(0.5, column_count + 0.5), ylim=(row_count + 0.5, 0.5))
    if colorbar_label:
        axes.figure.colorbar(image, shrink=0.5, label=colorbar_label)


def _draw_domain_boxes(axes: Axes, labels: Ints, domain_count: int) -> None:
    """Draw a box for each pair of intervals of the same domain."""
    runs = find_label_runs(labels)
    for domain_index in range(domain_count):
        intervals = [run for run in runs if run.label == domain_index]
        color = get_color(domain_index)
        for columns, rows in product(intervals, intervals):
            box = Rectangle(
                (columns.start + 0.5, rows.start + 0.5),
                columns.length,
                rows.length,
                edgecolor=color,
                facecolor=(color, 0.12),
                linewidth=1.2,
            )
            axes.add_patch(box)


def _set_tick_labels(axes: Axes, residue_names: Sequence[str]) -> None:
    def format_tick(residue: float, _tick_index: float) -> str:
        return residue_names[int(residue) - 1] if 1 <= residue <= len(residue_names) else ""

    axes.xaxis.set_major_formatter(format_tick)
    axes.yaxis.set_major_formatter(format_tick)


def _add_domain_legend(figure: Figure, domains: Sequence[str]) -> None:
    handles = [
        Patch(color=get_color(domain_index), label=escape_label(text, max_length=32))
        for domain_index, text in enumerate(domains)
    ]
    column_count = 3 if max(map(len, domains)) <= MAX_SHORT_LABEL_LENGTH else 2
    figure.legend(handles=handles, loc="outside lower center", ncols=column_count, frameon=False)
