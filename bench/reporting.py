"""The command line and the output of the benchmark scripts."""

import sys
from collections.abc import Callable, Mapping


def run_requested(benchmarks: Mapping[str, Callable[[], None]]) -> None:
    """Run the `benchmarks` that the command line names, or all if it names none."""
    names = sys.argv[1:] or list(benchmarks)
    if unknown_names := [name for name in names if name not in benchmarks]:
        sys.exit(f"no benchmark {unknown_names[0]!r}; there are {', '.join(benchmarks)}")
    for name in names:
        benchmarks[name]()


def print_figures(title: str, *figures: float) -> None:
    print(f"{title:<64}", " / ".join(f"{figure:.4f}" for figure in figures), flush=True)
