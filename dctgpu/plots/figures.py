"""What all figures share: colors, text escaping, and saving to a file."""

import warnings
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from dctgpu.core.errors import UsageError
from dctgpu.core.ragged import Ints
from dctgpu.formats.output import Inputs, check_output, open_output
from dctgpu.formats.suffixes import infer_compression, infer_format
from dctgpu.formats.text import PathLike

FIGURE_FORMATS = ("png", "svg", "pdf")
FIGURE_DPI = 150

Color = tuple[float, float, float, float]

_NO_DOMAIN_COLOR = (0.8, 0.8, 0.8, 1.0)
_TAB10_GRAY_INDEX = 7  # it would look like `_NO_DOMAIN_COLOR`
_DOMAIN_COLORS = [colormaps["tab10"](index) for index in range(10) if index != _TAB10_GRAY_INDEX]


class LabelRun(NamedTuple):
    """The residues `start:stop`, from 0, which all have the same `label`."""

    start: int
    stop: int
    label: int

    @property
    def length(self) -> int:
        return self.stop - self.start


def get_color(domain_index: int) -> Color:
    """Return a domain's RGBA color; gray for -1."""
    if domain_index < 0:
        return _NO_DOMAIN_COLOR
    return _DOMAIN_COLORS[domain_index % len(_DOMAIN_COLORS)]


def escape_label(text: str, max_length: int = 60) -> str:
    """Truncate a user's text, and keep matplotlib from parsing it as mathtext."""
    if len(text) > max_length:
        text = text[: max_length - 1] + "…"
    return text.replace("$", r"\$")


def find_label_runs(labels: Ints) -> list[LabelRun]:
    """Run-length encode the residues' domain `labels`."""
    bounds = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
    return [LabelRun(start, stop, int(labels[start])) for start, stop in pairwise(bounds)]


def check_figure_output(output: PathLike | None, force: bool, inputs: Inputs = ()) -> None:
    """Raise `UsageError` before anything is computed, if `save_figure` would reject `output`."""
    if output is not None:
        _resolve_figure_format(output)
        check_output(output, force, inputs)


def save_figure(figure: Figure, output: PathLike | None, force: bool) -> None:
    """Write `figure` in the format of the suffix of `output`; without `output`, do nothing."""
    if output is None:
        return
    figure_format = _resolve_figure_format(output)
    with open_output(output, force, stamp=True) as file, warnings.catch_warnings():
        # A character that the font lacks is drawn as a box.
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format=figure_format, dpi=FIGURE_DPI)


def _resolve_figure_format(output: PathLike) -> str:
    figure_format = infer_format(output)
    if figure_format not in FIGURE_FORMATS or infer_compression(output):
        raise UsageError(f"{output}: a figure's file name must end in .png, .svg or .pdf")
    return figure_format
