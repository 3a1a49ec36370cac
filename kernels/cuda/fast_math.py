"""PTX instructions that Triton does not expose, each with a fallback for Triton's interpreter."""

import triton
import triton.language as tl

HAS_INLINE_ASSEMBLY = tl.constexpr(not triton.knobs.runtime.interpret)


@triton.jit
def log2(x: tl.tensor) -> tl.tensor:
    """An approximate log2 in one instruction; `tl.log2` is a polynomial of twenty."""
    if HAS_INLINE_ASSEMBLY:
        return _apply_instruction("lg2.approx.ftz.f32 $0, $1;", x)
    else:
        return tl.log2(tl.maximum(x, 1e-44))  # numpy warns of log2(0)


@triton.jit
def accumulate_l1_distance(a: tl.tensor, b: tl.tensor, sums: tl.tensor) -> tl.tensor:
    """Return `sums` plus the L1 distance of `a` and `b`, which are words of four unsigned bytes."""
    if HAS_INLINE_ASSEMBLY:
        sums = tl.inline_asm_elementwise(
            "vabsdiff4.u32.u32.u32.add $0, $1, $2, $3;",
            constraints="=r,r,r,r",
            args=[a, b, sums],
            dtype=tl.int32,
            is_pure=True,
            pack=1,
        )
    else:
        for shift in tl.static_range(0, 32, 8):
            sums += tl.abs(((a >> shift) & 0xFF) - ((b >> shift) & 0xFF))
    return sums


@triton.jit
def compute_cos_sin(angle: tl.tensor, IS_EXACT: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The approximate instructions lose about 2^-23 of the angle, which float16 does not resolve."""
    if HAS_INLINE_ASSEMBLY and not IS_EXACT:
        cos = _apply_instruction("cos.approx.ftz.f32 $0, $1;", angle)
        sin = _apply_instruction("sin.approx.ftz.f32 $0, $1;", angle)
        return cos, sin
    else:
        return tl.cos(angle), tl.sin(angle)


@triton.jit
def gelu(x: tl.tensor, IS_EXACT: tl.constexpr) -> tl.tensor:
    """x Phi(x). Unless IS_EXACT, erf(x / sqrt 2) is the tanh of a quintic, within 3e-5 in GELU."""
    if IS_EXACT:
        erf = tl.erf(x * 0.7071067811865476)  # 1 / sqrt(2)
    else:
        square = tl.minimum(x * x, 36.0)  # tanh has saturated at |x| = 6
        erf = _tanh(x * (0.797508 + square * (0.0370056 - 0.000351517 * square)))
    half = 0.5 * x
    return half + half * erf


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    if HAS_INLINE_ASSEMBLY:
        return _apply_instruction("tanh.approx.f32 $0, $1;", x)
    else:
        return 1 - 2 / (tl.exp(tl.minimum(2 * x, 80.0)) + 1)  # the bound prevents overflow


@triton.jit
def _apply_instruction(INSTRUCTION: tl.constexpr, x: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise(
        INSTRUCTION, constraints="=f,f", args=[x], dtype=tl.float32, is_pure=True, pack=1
    )
