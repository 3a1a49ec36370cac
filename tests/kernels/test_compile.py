import json
import re

from tests.helpers.datasets import ROOT
from tests.helpers.support import needs_triton, run_concurrently

A40_SHARED_MEMORY_BYTES = 99 * 1024  # the least of the supported GPUs


def list_triton_kernels():
    """Return the names of the launched Triton functions, which by convention are `_NAME_kernel`."""
    sources = [path.read_text() for path in (ROOT / "kernels" / "cuda").glob("*.py")]
    return set(re.findall(r"^def (_\w+_kernel)\(", "\n".join(sources), re.MULTILINE))


@needs_triton
def test_triton_kernels_compile_for_sm80_sm86_and_sm90():
    outputs = run_concurrently(
        (["-m", "tests.kernels.compile_for_gpus", *capabilities], {"TRITON_INTERPRET": "0"})
        for capabilities in (["86"], ["80", "90"])  # sm_86 has half of the variants
    )
    records = [json.loads(line) for output in outputs for line in output.splitlines()]
    assert max(record["shared_memory"] for record in records) <= A40_SHARED_MEMORY_BYTES
    for capability in (80, 86, 90):
        variants = [record for record in records if record["capability"] == capability]
        assert {variant["kernel"] for variant in variants} == list_triton_kernels()
        scans = [variant for variant in variants if variant["kernel"] == "_scan_kernel"]
        assert [scan["instructions"] for scan in scans] == [["vabsdiff4"], ["mma"]]
