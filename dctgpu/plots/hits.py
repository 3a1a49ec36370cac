"""A query's hits as domain diagrams, with ribbons between matching domains."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon, Rectangle

from dctgpu.core.intervals import UNASSIGNED_LABEL
from dctgpu.core.ragged import Ints
from dctgpu.plots.figures import escape_label, find_label_runs, get_color

Span = tuple[int, int]  # start and exclusive stop, from 0

# On the y axis, which points down, and on which each hit has a row of height 1.
QUERY_BAR_TOP = 0.22  # from the top of the row
QUERY_BAR_HEIGHT = 0.09
TARGET_BAR_OFFSET = 0.42  # from the top of the query's bar
TARGET_BAR_HEIGHT = 0.2
CAPTION_OFFSET = 0.05  # above the query's bar

DIAGRAM_WIDTH_INCHES = 9
MARGIN_HEIGHT_INCHES = 1.2  # for the title and the x axis
ROW_HEIGHT_INCHES = 0.95
CAPTION_FONT_SIZE = 9
DARK_GRAY = "0.3"


@dataclass(frozen=True)
class DiagramRow:
    """One hit."""

    caption: str  # the target's id, and its label and name or its description
    score_text: str
    target_labels: Ints  # each residue's domain index, or -1
    domain_matches: list[tuple[int, int]]  # query domain and target domain, best first
    query_span: Span  # of the pair of segments that gave the score
    target_span: Span


def draw_hit_diagram(query_id: str, query_labels: Ints, rows: Sequence[DiagramRow]) -> Figure:
    """Draw each hit as a thin bar for the query over a bar for the target, all on one scale.

    A target is shifted to lie under its match, as far as the axis allows.
    `query_labels` holds each residue's domain index, or -1.
    """
    row_count = max(len(rows), 1)
    height = MARGIN_HEIGHT_INCHES + ROW_HEIGHT_INCHES * row_count
    figure = Figure((DIAGRAM_WIDTH_INCHES, height), layout="constrained")
    axes = figure.subplots()
    max_length = max([len(query_labels), *(len(row.target_labels) for row in rows)])
    for row_index, row in enumerate(rows):
        _draw_row(axes, query_labels, row, row_index + QUERY_BAR_TOP, max_length)
    if not rows:
        axes.text(x=0, y=0.2, s="no hits", size=CAPTION_FONT_SIZE)
        _draw_bar(axes, query_labels, top=0.3, height=TARGET_BAR_HEIGHT)
    axes.set(xlim=(0, max_length), ylim=(row_count, 0), yticks=[], xlabel="residue of the query")
    name = escape_label(query_id, max_length=40)
    axes.set_title(f"{name} (thin bars) and its hits; dotted: what gave the score")
    axes.spines[["left", "right", "top"]].set_visible(False)
    return figure


def _draw_row(axes: Axes, query_labels: Ints, row: DiagramRow, top: float, right: int) -> None:
    """`top` is the y of the query's bar, and `right` the x at which the scores end."""
    baseline = top - CAPTION_OFFSET
    axes.text(0, baseline, escape_label(row.caption, max_length=76), size=CAPTION_FONT_SIZE)
    axes.text(right, baseline, row.score_text, size=CAPTION_FONT_SIZE, ha="right", color=DARK_GRAY)
    _draw_bar(axes, query_labels, top, QUERY_BAR_HEIGHT)
    shift = _compute_target_shift(row, right)
    best_matches = {target: query for query, target in reversed(row.domain_matches)}
    _draw_bar(
        axes, row.target_labels, top + TARGET_BAR_OFFSET, TARGET_BAR_HEIGHT, best_matches, shift
    )
    for query_domain, target_domain in row.domain_matches:
        query_span = _find_longest_interval(query_labels, query_domain)
        target_span = _find_longest_interval(row.target_labels, target_domain)
        corners = _compute_ribbon_corners(top, query_span, target_span, shift)
        axes.add_patch(Polygon(corners, facecolor=get_color(query_domain), alpha=0.25, linewidth=0))
    corners = _compute_ribbon_corners(top, row.query_span, row.target_span, shift)
    outline = Polygon(
        corners, fill=False, edgecolor=DARK_GRAY, linestyle=":", linewidth=0.9, clip_on=False
    )
    axes.add_patch(outline)


def _compute_target_shift(row: DiagramRow, right: int) -> int:
    """Return the x of the target's first residue."""
    centered_shift = (sum(row.query_span) - sum(row.target_span)) // 2
    return min(max(centered_shift, 0), right - len(row.target_labels))


def _draw_bar(
    axes: Axes,
    labels: Ints,
    top: float,
    height: float,
    color_indices: dict[int, int] | None = None,
    left: int = 0,
) -> None:
    """With `color_indices`, a domain takes the color of the one that it maps to, or else gray.

    Residues in no domain are a line.
    """
    for run in find_label_runs(labels):
        if run.label == UNASSIGNED_LABEL:
            axes.hlines(
                top + height / 2, left + run.start, left + run.stop, color=DARK_GRAY, linewidth=1
            )
            continue
        color = get_color(run.label if color_indices is None else color_indices.get(run.label, -1))
        corner = (left + run.start, top)
        axes.add_patch(
            Rectangle(corner, run.length, height, facecolor=color, edgecolor="white", linewidth=1)
        )


def _compute_ribbon_corners(
    top: float, query_span: Span, target_span: Span, target_shift: int
) -> list[tuple[int, float]]:
    upper_edge = [(x, top + QUERY_BAR_HEIGHT) for x in query_span]
    lower_edge = [(target_shift + x, top + TARGET_BAR_OFFSET) for x in reversed(target_span)]
    return upper_edge + lower_edge


def _find_longest_interval(labels: Ints, domain_index: int) -> Span:
    runs = [run for run in find_label_runs(labels) if run.label == domain_index]
    longest = max(runs, key=lambda run: run.length)
    return longest.start, longest.stop
