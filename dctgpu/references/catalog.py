"""The references that `download` offers. Listing them needs no numerical library."""

import re
from dataclasses import dataclass
from typing import Literal

from dctgpu.core.errors import UsageError

METALINK_NAME = "RELEASE.metalink"
DATABASE_BYTES_PER_RESIDUE = 15

_CATH_URL = "https://download.cathdb.info/cath/releases/all-releases/v4_4_0"
_CATH_NONREDUNDANT_STEM = "non-redundant-data-sets/cath-dataset-nonredundant"
_SCOPE_URL = "https://scop.berkeley.edu/downloads"
_UNIPROT_URL = "https://ftp.uniprot.org/pub/databases/uniprot/current_release"
_PDB_URL = "https://files.wwpdb.org/pub/pdb/derived_data"
_SIFTS_URL = "https://ftp.ebi.ac.uk/pub/databases/msd/sifts/flatfiles/tsv"
_ALIASES = {"caths35": "cath", "scope": "scope40", "scop40": "scope40", "sprot": "swissprot"}

Publisher = Literal["cath", "scope", "pdb", "uniprot"]


@dataclass(frozen=True)
class SourceFile:
    """One of a publisher's files.

    Attributes:
        url: Its address at the publisher.
        signature: A regular expression for the start of its first line that is not a comment.
    """

    url: str
    signature: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True, kw_only=True)
class Reference:
    """A public set of proteins. Its sizes are approximate, since most change with each release."""

    name: str
    title: str
    publisher: Publisher
    files: tuple[SourceFile, ...]  # the sequences come first
    metalink_url: str | None = None  # lists the release, and the checksum of the sequences
    release: str | None = None  # None for the publisher's current one
    licence: str = "CC BY 4.0"
    citation: str
    download_bytes: int
    protein_count: int
    residue_count: int

    @property
    def database_bytes(self) -> int:
        return self.residue_count * DATABASE_BYTES_PER_RESIDUE


def _define_cath(name: str, level: str, protein_count: int, residue_count: int) -> Reference:
    tables_url = f"{_CATH_URL}/cath-classification-data"
    is_cluster_level = level != "S40"
    stem = "sequence-data/cath-domain-seqs" if is_cluster_level else _CATH_NONREDUNDANT_STEM
    return Reference(
        name=name,
        title=f"CATH {level}",
        publisher="cath",
        files=(
            SourceFile(f"{_CATH_URL}/{stem}-{level}-v4_4_0.fa", r">cath\|"),
            SourceFile(f"{tables_url}/cath-domain-list-v4_4_0.txt", r"\S+(\s+\d+){4}\s"),
            SourceFile(f"{tables_url}/cath-names-v4_4_0.txt", r"[\d.]+\s+\S+\s+:"),
        ),
        release="4.4.0",
        citation="Waman et al., Nucleic Acids Res. 2025, doi:10.1093/nar/gkae1087",
        download_bytes=45_000_000 + residue_count + 30 * protein_count,
        protein_count=protein_count,
        residue_count=residue_count,
    )


def _define_scope(
    identity: int, download_bytes: int, protein_count: int, residue_count: int
) -> Reference:
    sequences_name = f"astral-scopedom-seqres-gd-sel-gs-bib-{identity}-2.08.fa"
    return Reference(
        name=f"scope{identity}",
        title=f"SCOPe{identity}",
        publisher="scope",
        files=(
            SourceFile(f"{_SCOPE_URL}/scopeseq-2.08/{sequences_name}", r">\S+ [a-z]\.\d"),
            SourceFile(f"{_SCOPE_URL}/parse/dir.des.scope.2.08-stable.txt", r"\d+\t[a-z]{2}\t"),
        ),
        release="2.08",
        citation="Chandonia et al., Nucleic Acids Res. 2022, doi:10.1093/nar/gkab1054",
        download_bytes=download_bytes,
        protein_count=protein_count,
        residue_count=residue_count,
    )


def _define_uniref(
    identity: int, download_bytes: int, protein_count: int, residue_count: int
) -> Reference:
    name = f"uniref{identity}"
    directory_url = f"{_UNIPROT_URL}/uniref/{name}"
    return Reference(
        name=name,
        title=f"UniRef{identity}",
        publisher="uniprot",
        files=(SourceFile(f"{directory_url}/{name}.fasta.gz", f">UniRef{identity}_"),),
        metalink_url=f"{directory_url}/{METALINK_NAME}",
        citation="Suzek et al., Bioinformatics 2015, doi:10.1093/bioinformatics/btu739",
        download_bytes=download_bytes,
        protein_count=protein_count,
        residue_count=residue_count,
    )


_PDB = Reference(
    name="pdb",
    title="PDB chains",
    publisher="pdb",
    files=(
        SourceFile(f"{_PDB_URL}/pdb_seqres.txt.gz", r">\S+ mol:"),
        SourceFile(f"{_SIFTS_URL}/pdb_chain_taxonomy.tsv.gz", r"PDB\tCHAIN\tTAX_ID\b"),
    ),
    licence="CC0 1.0",
    citation="wwPDB consortium, Nucleic Acids Res. 2019, doi:10.1093/nar/gky949",
    download_bytes=70_000_000,
    protein_count=200_000,
    residue_count=60_000_000,
)
_SWISS_PROT = Reference(
    name="swissprot",
    title="Swiss-Prot",
    publisher="uniprot",
    files=(SourceFile(f"{_UNIPROT_URL}/knowledgebase/complete/uniprot_sprot.fasta.gz", r">sp\|"),),
    metalink_url=f"{_UNIPROT_URL}/knowledgebase/complete/{METALINK_NAME}",
    citation="The UniProt Consortium, Nucleic Acids Res. 2025, doi:10.1093/nar/gkae1010",
    download_bytes=94_000_000,
    protein_count=575_000,
    residue_count=210_000_000,
)
REFERENCES = (
    _define_cath("cath", "S35", 37_350, 5_800_000),
    _define_cath("cath-s40", "S40", 34_653, 5_500_000),
    _define_cath("cath-s60", "S60", 52_974, 8_500_000),
    _define_cath("cath-s95", "S95", 73_535, 11_600_000),
    _define_cath("cath-s100", "S100", 123_251, 21_100_000),
    _define_scope(40, 20_000_000, 15_177, 2_800_000),
    _define_scope(95, 26_000_000, 35_000, 6_400_000),
    _PDB,
    _SWISS_PROT,
    _define_uniref(50, 8_800_000_000, 39_000_000, 12_500_000_000),
    _define_uniref(90, 32_000_000_000, 120_000_000, 45_000_000_000),
)


def list_references() -> list[Reference]:
    """Return the references that `download` offers, with their licences and approximate sizes."""
    return list(REFERENCES)


def find_reference(name: str) -> Reference:
    """Return the reference `name`, whose case and punctuation are ignored."""
    key = _normalize_name(name)
    for reference in REFERENCES:
        if _normalize_name(reference.name) == _ALIASES.get(key, key):
            return reference
    names = ", ".join(reference.name for reference in REFERENCES)
    raise UsageError(f"no reference is named {name!r}; the names are {names}")


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
