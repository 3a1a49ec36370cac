"""The directory `OUTPUT.download`, in which a reference is built before it is renamed to `OUTPUT`.

So `OUTPUT` never exists without its labels, and no run appends to a database of the user's.
"""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dctgpu.core.config import Runtime
from dctgpu.core.errors import DatabaseError
from dctgpu.database.manifest import Manifest, is_database, read_manifest
from dctgpu.execution.slurm_setup import SlurmSetup
from dctgpu.formats.output import replace_file, sync_path
from dctgpu.references.catalog import Reference
from dctgpu.references.files import LocalFiles, remove_files


class StagedReference:
    """The paths of an unfinished `download` of `reference` to `output`."""

    def __init__(self, reference: Reference, output: Path) -> None:
        self._reference = reference
        self._output = output.resolve()
        self.directory = Path(f"{self._output}.download")
        self.files_directory = self.directory / reference.name
        self.fasta_path = self.directory / f"{reference.name}.fa"
        self.database_path = self.directory / f"{reference.name}.dctdb"
        self._sizes_path = self.directory / f"{reference.name}.json"

    def read_manifest(self) -> Manifest | None:
        """Return that of an earlier run's database, if there is one."""
        return read_manifest(self.database_path) if is_database(self.database_path) else None

    def is_built(self) -> bool:
        manifest = self.read_manifest()
        return manifest is not None and manifest.is_finished

    def register_files(self, files: LocalFiles, restart: bool) -> None:
        """Raise if a finished database is of other files, which `build_db` would append to it."""
        sizes = json.dumps([path.stat().st_size for path in files.paths]).encode()
        if restart and self.database_path.exists():
            shutil.rmtree(self.database_path)
        if not self.is_built():
            with replace_file(self._sizes_path) as file:
                file.write(sizes)
        elif self._sizes_path.read_bytes() != sizes:
            raise DatabaseError(
                f"{self.database_path}: was built from other files; give those, "
                "or pass --restart to drop it"
            )

    def commit(self, copies: Sequence[Path]) -> None:
        """Rename the database, and delete the intermediate files, but not the user's `copies`."""
        self.database_path.rename(self._output)
        sync_path(self._output.parent)
        self.fasta_path.unlink(missing_ok=True)
        self._sizes_path.unlink()
        shutil.rmtree(SlurmSetup(self.database_path, Runtime()).log_directory, ignore_errors=True)
        if all(copy.resolve().parent != self.files_directory for copy in copies):
            remove_files(self._reference, self.files_directory)

    def remove_empty_directories(self) -> None:
        for directory in (self.files_directory, self.directory):
            with suppress(OSError):
                directory.rmdir()
