"""The taxon ids in FASTA descriptions, and the filter that selects proteins by them."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dctgpu.core.errors import UsageError
from dctgpu.core.ragged import Ints
from dctgpu.formats.taxdump import Taxonomy, read_taxdump
from dctgpu.formats.text import PathLike

log = logging.getLogger(__name__)

Taxon = int | str  # an id, or with a taxdump a name
Taxa = Taxon | Iterable[Taxon]  # a string may hold several, with commas between them

NO_TAXON = -1
MAX_ID_DIGITS = 18  # fits int64
# UniProtKB writes OX=9606, and UniRef TaxID=9606.
_TAXON_PATTERN = rf"(?:\bOX|(?i:TaxID))=(?P<taxon>\d{{1,{MAX_ID_DIGITS}}})\b"


def parse_taxa(descriptions: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return the taxon id in each description, as int64; null where there is none."""
    return pc.struct_field(pc.extract_regex(descriptions, _TAXON_PATTERN), 0).cast(pa.int64())


@dataclass(frozen=True)
class TaxonFilter:
    """Selects what is in any `included` taxon, if there is one, and in no `excluded` taxon.

    With a `taxonomy`, a taxon stands for its whole clade.
    """

    included: tuple[int, ...]
    excluded: tuple[int, ...]
    taxonomy: Taxonomy | None = None

    @staticmethod
    def from_options(
        taxon: Taxa | None, exclude_taxon: Taxa | None, taxdump: PathLike | None
    ) -> "TaxonFilter | None":
        """Validate these options, and read the taxdump. None if they request no filter."""
        included = _list_taxa(taxon, "--taxon")
        excluded = _list_taxa(exclude_taxon, "--exclude-taxon")
        if not included and not excluded:
            if taxdump is not None:
                raise UsageError("--taxdump needs --taxon or --exclude-taxon")
            return None
        names = [value for value in included + excluded if isinstance(value, str)]
        if taxdump is None:
            if names:
                raise UsageError(f"the taxon {names[0]!r} is not an id; a name needs --taxdump")
            return TaxonFilter(tuple(map(int, included)), tuple(map(int, excluded)))
        taxonomy = read_taxdump(taxdump, names)
        resolve = taxonomy.resolve_taxon
        return TaxonFilter(tuple(map(resolve, included)), tuple(map(resolve, excluded)), taxonomy)

    def compute_mask(self, taxa: Ints, source_name: str) -> NDArray[np.bool_]:
        """Return whether each protein, given by its taxon or `NO_TAXON`, is selected."""
        encoded = pa.array(taxa).dictionary_encode()
        distinct_taxa = np.asarray(encoded.dictionary)
        inverse_index = np.asarray(encoded.indices)
        is_selected, unmatched = self._select_taxa(distinct_taxa, source_name)
        if len(unmatched):
            log.warning(
                "%s: no protein is in the taxon %s", source_name, ", ".join(map(str, unmatched))
            )
        if self.taxonomy is not None:
            is_unknown = (self.taxonomy.find_nodes(distinct_taxa) < 0) & (distinct_taxa != NO_TAXON)
            if is_unknown.any():
                log.warning(
                    "proteins whose taxon is not in the taxdump, and so in no clade: %s, as in %d",
                    f"{np.count_nonzero(is_unknown[inverse_index]):,}",
                    distinct_taxa[is_unknown][0],
                )
        mask = is_selected[inverse_index]
        log.warning(
            "selected by taxon: %s of %s proteins%s",
            f"{np.count_nonzero(mask):,}",
            f"{len(mask):,}",
            "" if self.taxonomy else "; without --taxdump, an id does not match its descendants",
        )
        return mask

    def check_descriptions(self, descriptions: pa.Array, source_name: str) -> None:
        """Raise the errors of `compute_mask` for proteins with these descriptions."""
        taxa = parse_taxa(descriptions).fill_null(NO_TAXON).unique()
        self._select_taxa(np.asarray(taxa), source_name)

    def _select_taxa(self, taxa: Ints, source_name: str) -> tuple[NDArray[np.bool_], Ints]:
        """Return which of `taxa` are selected, and the requested taxa that match none of them.

        Raises `UsageError` if none is selected, or if a request may have been meant as a clade.
        """
        if (taxa == NO_TAXON).all():
            raise UsageError(f"{source_name}: no description has a taxon, as OX=9606 or TaxID=9606")
        is_included, unmatched_included = self._match_taxa(taxa, self.included)
        is_excluded, unmatched_excluded = self._match_taxa(taxa, self.excluded)
        unmatched = np.append(unmatched_included, unmatched_excluded)
        if len(unmatched) and self.taxonomy is None:
            raise UsageError(
                f"{source_name}: no protein has the taxon {unmatched[0]} itself; "
                "with --taxdump, it stands for its whole clade"
            )
        is_selected = is_included & ~is_excluded if self.included else ~is_excluded
        if not is_selected.any():
            raise UsageError(f"{source_name}: no protein passes the taxon filter")
        return is_selected, unmatched

    def _match_taxa(self, taxa: Ints, requested: tuple[int, ...]) -> tuple[NDArray[np.bool_], Ints]:
        """Return which of `taxa` are in any of `requested`, and those of `requested` with none."""
        requested_taxa = np.array(requested, np.int64)
        if self.taxonomy is None or not requested:
            return np.isin(taxa, requested_taxa), np.setdiff1d(requested_taxa, taxa)
        is_member, has_members = self.taxonomy.match_clades(taxa, requested_taxa)
        return is_member, requested_taxa[~has_members]


def _list_taxa(taxa: Taxa | None, option_name: str) -> list[Taxon]:
    """Return ids as integers and names as strings."""
    if taxa is None:
        return []
    is_list = isinstance(taxa, Iterable) and not isinstance(taxa, str | bytes)
    values = list(cast(Iterable[object], taxa)) if is_list else [taxa]
    for value in values:
        if isinstance(value, bool) or not isinstance(value, str | Integral):
            raise UsageError(f"{option_name} takes taxon ids or names, not {value!r}")
    texts = [" ".join(text.split()) for value in values for text in str(value).split(",")]
    if not any(texts):  # as from an unset shell variable, which must not lift the filter
        raise UsageError(f"{option_name} is empty")
    return [
        int(text) if text.isdecimal() and len(text) <= MAX_ID_DIGITS else text
        for text in texts
        if text
    ]
