"""The summary of a build."""

import time
from dataclasses import dataclass
from pathlib import Path

from dctgpu.database.manifest import Manifest


@dataclass(frozen=True)
class BuildReport:
    """The summary of one run of `build_db`.

    Attributes:
        path: The database.
        proteins: Its protein count.
        domains: Its count of RecCut domains, which have vectors. `domains` lists other ones.
        added: Proteins added by this run, corrected ones included.
        residues: Residues computed by this run.
        repeated: Records that had been seen before; None on Slurm.
        renamed: Records whose id belonged to another sequence; None on Slurm.
        skipped: Records that are malformed, too short or too long.
        seconds: The run's wall-clock time.
        replaced: Proteins whose id a corrected sequence took over.
        labelled: The database's proteins that have a label.
    """

    path: Path
    proteins: int
    domains: int
    added: int
    residues: int
    repeated: int | None
    renamed: int | None
    skipped: int
    seconds: float
    replaced: int = 0
    labelled: int = 0

    @classmethod
    def from_manifest(cls, path: Path, manifest: Manifest, start_time: float) -> "BuildReport":
        """Return the report of a run that added nothing, and began at a `time.monotonic` value."""
        return cls(
            path=path,
            proteins=manifest.protein_count,
            domains=manifest.domain_count,
            added=0,
            residues=0,
            repeated=0,
            renamed=0,
            skipped=0,
            seconds=time.monotonic() - start_time,
            labelled=manifest.labelled_count,
        )

    def __str__(self) -> str:
        rate = f", {self.residues / self.seconds:,.0f} residues/s" if self.residues else ""
        repeated = f"; records seen before: {self.repeated:,}" if self.repeated else ""
        replaced = f"; proteins replaced: {self.replaced:,}" if self.replaced else ""
        return (
            f"{self.path}: {format_counts(self.proteins, self.domains, self.labelled)} "
            f"({self.added:,} proteins added in {self.seconds:,.1f} s{rate}{repeated}{replaced})"
        )


def format_counts(protein_count: int, domain_count: int, labelled_count: int) -> str:
    """Describe a database in a summary line."""
    labelled = f", {labelled_count:,} of them labelled" if labelled_count else ""
    return f"{protein_count:,} proteins{labelled}, {domain_count:,} RecCut domains"
