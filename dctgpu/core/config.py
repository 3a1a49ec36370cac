"""What determines a vector (`Method`), what only affects its computation (`Runtime`), and limits."""

from dataclasses import asdict, dataclass
from typing import Literal, get_args

from dctgpu.core.errors import UsageError

Precision = Literal["auto", "fp32", "bf16", "fp16", "int16"]

MIN_LENGTH = 5  # of a protein, in residues
MAX_LENGTH = 100_000
WINDOW_OVERLAP = 200  # residues common to consecutive windows of a long protein
MAX_WINDOW = 2000
FINGERPRINT_DIM = 480
MAX_FINGERPRINT_VALUE = 127
VECTOR_NORM = 640  # of a stored structure vector; int8 then reaches 4.5 standard deviations
COSINE_SCALE = VECTOR_NORM * VECTOR_NORM  # the dot product that represents a cosine of 1
MAX_ALIGNED_RESIDUES = 8000  # of one protein
MAX_ALIGNED_CELLS = 36_000_000  # of the DP matrix of one pair
PRIOR_BITS = 8  # the prior log2 odds against two proteins being related
DEFAULT_HIT_COUNT = 200
DEFAULT_ALIGNED_HIT_COUNT = 50  # fewer, since each hit is embedded again
# IVF lists to visit. The index ranks by L2, which approximates a cosine better than it does L1.
DEFAULT_PROBES = {"structure": 6, "dct": 16}


def format_option_name(name: str) -> str:
    """Return a parameter's name as the command line spells it: `batch_tokens` is `batch-tokens`."""
    return name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Method:
    """The settings that determine domains and fingerprints. The defaults are the paper's.

    Attributes:
        layers: The two layers of the fingerprint, counted from 1; by default those at the relative
            depths of layers 15 and 21 of 30.
        window: The maximum residue count of one forward pass. Longer proteins are split.
        contacts_per_residue: The number of predicted contacts to keep, divided by the length.
        single_cut: RecCut's threshold for a split at one position.
        double_cut: RecCut's threshold for a split at two positions.
    """

    layers: tuple[int, int] | None = None
    window: int = 500
    contacts_per_residue: float = 2.6
    single_cut: float = 0.08
    double_cut: float = 0.07

    def __post_init__(self) -> None:
        if self.layers is not None:
            object.__setattr__(self, "layers", tuple(self.layers))
            if len(self.layers) != 2:
                raise UsageError("layers must be two numbers, such as 15,21")
        for name, minimum, maximum in (
            ("window", 2 * WINDOW_OVERLAP, MAX_WINDOW),
            ("contacts_per_residue", 0, 20),
            ("single_cut", 0, 1),
            ("double_cut", 0, 1),
        ):
            if not minimum <= getattr(self, name) <= maximum:
                raise UsageError(
                    f"{format_option_name(name)} must be between {minimum} and {maximum}"
                )


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """Where and how to compute.

    Attributes:
        device: `auto`, `cpu`, `cuda` or `cuda:N`. Builds and query jobs also take a list such as
            `0,1,2`, or `all`.
        precision: Of the language model. `auto` is fp16 on a GPU, and on a CPU the fastest of bf16,
            int16 and fp32.
        threads: The CPU thread count; by default one for each core.
        model: An ESM-2 size such as `t30`, a Hugging Face directory or a fair-esm checkpoint; by
            default the database's model, else t30.
        batch_tokens: The maximum token count of a batch; by default chosen for the device.
    """

    device: str = "auto"
    precision: Precision = "auto"
    threads: int | None = None
    model: str | None = None
    batch_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.precision not in get_args(Precision):
            raise UsageError(f"precision must be one of {', '.join(get_args(Precision))}")
        for name in ("threads", "batch_tokens"):
            value = getattr(self, name)
            if value is not None and value < 1:
                raise UsageError(f"{format_option_name(name)} must be at least 1")


@dataclass(frozen=True, kw_only=True)
class EmbeddingConfig:
    """All that determines the vectors of a database. The field names are manifest keys."""

    model: str  # a hub name or a path
    revision: str | None  # the hub's commit
    weights: str  # a digest, the same for a model in any file format
    method: Method
    head: str | None = None  # a digest of the structure head, if there is one

    def list_differences(self, other: "EmbeddingConfig") -> list[str]:
        """Return a phrase for each setting that makes the two's fingerprints incomparable."""
        differences = []
        if self.weights != other.weights:
            differences.append(f"model {self.model} and {other.model}")
        for name, value in asdict(self.method).items():
            other_value = getattr(other.method, name)
            if value != other_value:
                differences.append(f"{format_option_name(name)} {value} and {other_value}")
        return differences


DCTDOMAIN_CONFIG = EmbeddingConfig(
    model="facebook/esm2_t30_150M_UR50D",
    revision="a695f6045e2e32885fa60af20c13cb35398ce30c",
    weights="aa92cec2a4f192c4",
    method=Method(layers=(15, 21)),
)
