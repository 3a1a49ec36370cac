"""The public API. `import dctgpu` gives these names."""

from dctgpu.commands.align import align, stream_align
from dctgpu.commands.annotate import annotate, stream_annotate
from dctgpu.commands.arrays import Embedder, search_vectors, vectors
from dctgpu.commands.build import build_db
from dctgpu.commands.build_on_slurm import build_db_on_slurm
from dctgpu.commands.build_report import BuildReport
from dctgpu.commands.cluster import cluster, stream_cluster
from dctgpu.commands.compare import compare, stream_compare
from dctgpu.commands.domains import domains, stream_domains
from dctgpu.commands.download import DownloadPlan, download, download_files
from dctgpu.commands.export import export, import_db
from dctgpu.commands.index import index
from dctgpu.commands.info import info
from dctgpu.commands.loaded_searcher import Searcher
from dctgpu.commands.merge import merge
from dctgpu.commands.plot import plot_alignment, plot_contacts, plot_hits
from dctgpu.commands.save import save
from dctgpu.commands.search import search, stream_search
from dctgpu.commands.subset import subset
from dctgpu.commands.train import train
from dctgpu.commands.train_aligner import train_aligner
from dctgpu.commands.train_domains import train_domains
from dctgpu.core.config import Method, Runtime
from dctgpu.core.errors import DatabaseError, DctgpuError, InputError, ModelError, UsageError
from dctgpu.core.proteins import Proteins
from dctgpu.database.reader import Database
from dctgpu.execution.inputs import ProteinSource
from dctgpu.execution.progress import Progress
from dctgpu.execution.slurm import Slurm
from dctgpu.execution.workers import Shard
from dctgpu.formats.domain_lists import parse_domain_columns
from dctgpu.references.catalog import list_references

__all__ = [
    "BuildReport",
    "Database",
    "DatabaseError",
    "DctgpuError",
    "DownloadPlan",
    "Embedder",
    "InputError",
    "Method",
    "ModelError",
    "Progress",
    "ProteinSource",
    "Proteins",
    "Runtime",
    "Searcher",
    "Shard",
    "Slurm",
    "UsageError",
    "align",
    "annotate",
    "build_db",
    "build_db_on_slurm",
    "cluster",
    "compare",
    "domains",
    "download",
    "download_files",
    "export",
    "import_db",
    "index",
    "info",
    "list_references",
    "merge",
    "parse_domain_columns",
    "plot_alignment",
    "plot_contacts",
    "plot_hits",
    "save",
    "search",
    "search_vectors",
    "stream_align",
    "stream_annotate",
    "stream_cluster",
    "stream_compare",
    "stream_domains",
    "stream_search",
    "subset",
    "train",
    "train_aligner",
    "train_domains",
    "vectors",
]
