"""LLVM intrinsics for the CPU backends."""
