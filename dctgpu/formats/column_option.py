"""Parses the option `columns`."""

from collections.abc import Collection, Sequence

from dctgpu.core.errors import UsageError


def parse_column_option(
    columns: Sequence[str] | None, default_names: Sequence[str], valid_names: Collection[str]
) -> list[str]:
    """`columns` is a list of names, or one string with commas.

    A `+` before the first name adds the names to `default_names`.
    """
    if isinstance(columns, str):
        columns = columns.replace(",", " ").split()
    names = list(columns or default_names)
    if names[0].startswith("+"):
        names = [*default_names, *(name.lstrip("+") for name in names)]
    for name in names:
        if name not in valid_names:
            raise UsageError(f"no column {name!r}; valid columns: {', '.join(valid_names)}")
    return list(dict.fromkeys(names))
