"""Explicit SIMD operations for kernels."""
