"""Recognizes PDB and mmCIF files, and names them."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from dctgpu.core.errors import InputError
from dctgpu.formats.structure_text import SNIFF_CHARACTERS, is_structure_text
from dctgpu.formats.suffixes import get_uncompressed_name
from dctgpu.formats.text import PathLike, escape_undecoded_bytes, is_regular_file, open_text

STRUCTURE_SUFFIX = re.compile(r"\.(pdb\d*|ent|cif|mmcif)$", re.IGNORECASE)


def is_structure(path: PathLike) -> bool:
    """Decide by the suffix, or else by the content. A pipe is not read: that would consume it."""
    if STRUCTURE_SUFFIX.search(get_uncompressed_name(path)):
        return True
    if is_regular_file(path):
        with suppress(InputError), open_text(path) as (text, _):  # the reader reports it later
            return is_structure_text(text.read(SNIFF_CHARACTERS))
    return False


def derive_short_names(paths: Sequence[PathLike]) -> list[str]:
    """Return each file's name without suffixes, or its whole path where two names would collide."""
    stems = [STRUCTURE_SUFFIX.sub("", get_uncompressed_name(path)) for path in paths]
    stem_counts = Counter(stems)
    names = []
    for path, stem in zip(paths, stems, strict=True):
        name = stem if stem_counts[stem] == 1 else str(path)
        names.append("_".join(escape_undecoded_bytes(name).split()))
    return names
