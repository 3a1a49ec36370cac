"""The declarations of the arguments and options that several commands have."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from dctgpu.core import config


def _create_option(help_panel: str, *flags: str, **settings: Any) -> Any:
    """The help text states the default, since most are not a single value."""
    return Option(*flags, rich_help_panel=help_panel, show_default=False, **settings)


def create_hardware_option(*flags: str, **settings: Any) -> Any:
    """Return a `typer.Option` that `--help` lists under Hardware."""
    return _create_option("Hardware", *flags, **settings)


def create_method_option(*flags: str, **settings: Any) -> Any:
    """Return a `typer.Option` that `--help` lists under Method."""
    return _create_option("Method", *flags, **settings)


def create_cluster_option(*flags: str, **settings: Any) -> Any:
    """Return a `typer.Option` that `--help` lists under Cluster."""
    return _create_option("Cluster", *flags, **settings)


# Input and output

Database = Annotated[str, Argument(metavar="DB", help="A database.")]
Query = Annotated[
    str,
    Argument(help="A FASTA, PDB or mmCIF file, a directory, a database, or - for standard input."),
]
Output = Annotated[
    str | None,
    Option(
        "-o",
        "--output",
        "--out",
        help="The output file; its suffix selects format and compression.",
    ),
]
Html = Annotated[
    str | None,
    Option("--html", metavar="FILE", help="Also write a report: one HTML file that works offline."),
]
Force = Annotated[
    bool, Option("--force", help="Replace an output file that is not an unmodified result.")
]
Unfinished = Annotated[
    bool, Option("--unfinished", help="Use a database whose build has not finished.")
]
Columns = Annotated[
    str | None, Option(help="Comma-separated column names. A leading + adds them to the defaults.")
]
Quiet = Annotated[bool, Option("-q", "--quiet", help="Show no progress.")]

# Searches, domains and alignments

Rank = Annotated[
    Literal["structure", "dct"] | None,
    Option(
        help="Rank by structure vectors, the default, or by the paper's fingerprints.",
        show_default=False,
    ),
]
Evalue = Annotated[
    float, Option("-e", "--evalue", help="The maximum E-value to report; inf for all.")
]
SearchBackend = Annotated[
    Literal["auto", "scan", "faiss"],
    Option(help="scan is exact; faiss uses the index. auto uses the index if there is one."),
]
RawDomains = Annotated[
    bool, Option("--published", help="RecCut domains, with the paper's thresholds.")
]
Predicted = Annotated[
    bool | None,
    Option(
        "--predicted/--no-predicted",
        help="For structures: whether the B-factors are pLDDT. Default: detected for each file.",
        show_default=False,
    ),
]
Local = Annotated[
    bool, Option("--local", help="Align only the similar region, such as one domain of several.")
]

# Hardware

Device = Annotated[
    str,
    create_hardware_option(
        "--device",
        "--devices",
        help="cpu, cuda, cuda:N, a list such as 0,1,2, or all. Default: a GPU if there is one.",
    ),
]
GpuCount = Annotated[
    int | None, create_hardware_option("--gpu", min=0, metavar="N", help="Use the first N GPUs.")
]
Precision = Annotated[
    config.Precision,
    create_hardware_option(
        "--precision",
        help="Default: fp16 on a GPU, on a CPU the fastest of bf16, int16, fp32.",
    ),
]
Threads = Annotated[
    int | None,
    create_hardware_option("--threads", "--cpu", help="CPU threads. Default: one per core."),
]
BatchTokens = Annotated[
    int | None,
    create_hardware_option(
        help="The maximum tokens (about one per residue) in a batch of the language model, up to "
        "262,144. Lower it to use less memory. Default: on a GPU, what fits in half the free "
        "memory; on a CPU, 1,024 per thread."
    ),
]
Shard = Annotated[
    str,
    create_hardware_option(
        "--shard", metavar="I/N", help="Process only shard I of N, counted from 1."
    ),
]

# Method

Model = Annotated[
    str | None,
    create_method_option(
        help="t6, t12, t30, t33, a directory or a fair-esm .pt file. "
        "Default: the database's, else t30."
    ),
]
Aligner = Annotated[
    str | None,
    create_method_option(help="An aligner from train. Default: the bundled one, for t30."),
]
Layers = Annotated[
    str | None,
    create_method_option(metavar="A,B", help="The fingerprint's layers. Default: 15,21 for t30."),
]
Window = Annotated[
    int | None,
    create_method_option(
        "--window", "--maxlen", help="Residues in one forward pass. Default: 500."
    ),
]
ContactsPerResidue = Annotated[
    float | None, create_method_option(help="Contacts kept per residue. Default: 2.6.")
]
SingleCut = Annotated[
    float | None, create_method_option(help="RecCut's threshold for one cut. Default: 0.08.")
]
DoubleCut = Annotated[
    float | None, create_method_option(help="RecCut's threshold for two cuts. Default: 0.07.")
]

# Cluster

UseSlurm = Annotated[
    bool, create_cluster_option("--slurm", help="Run the shards as Slurm jobs, and merge them.")
]
Jobs = Annotated[int, create_cluster_option("--jobs", help="The number of shards.")]
Sbatch = Annotated[
    list[str] | None,
    create_cluster_option(
        metavar="NAME[=VALUE]", help="An sbatch option, such as partition=gpu. May be repeated."
    ),
]
MergeSbatch = Annotated[
    list[str] | None,
    create_cluster_option(
        metavar="NAME[=VALUE]",
        help="An sbatch option for the merge job, which then takes none of --sbatch.",
    ),
]
