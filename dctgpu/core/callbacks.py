"""The progress callback of the layers below `execution`."""

from collections.abc import Callable

ResidueCallback = Callable[[int], object]  # receives the number of residues just processed


def ignore_progress(residue_count: int) -> None:
    """The default `ResidueCallback`."""
