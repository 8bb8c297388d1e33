"""Compiles methods of ordinary classes to machine code. All use of numba's internals is in this package.

A method's ``self`` is a *frame*: a pointer to a few words per field. Every method therefore has one machine
signature, is compiled once per class and layout, and can be called by address from one loop.
"""

from neurosim.core.compiler.cache import statistics
from neurosim.core.compiler.cache_key import find_used_names
from neurosim.core.compiler.chunks import choose_chunk_count, get_chunk_bounds
from neurosim.core.compiler.configuration import is_jit_disabled
from neurosim.core.compiler.declarations import CompileFlags, Elementwise
from neurosim.core.compiler.functions import elementwise, is_option, kernel
from neurosim.core.compiler.intrinsics import call_address, cast_like, make_array_view, prefetch, read_flag
from neurosim.core.compiler.method_compiler import Compiler
from neurosim.core.compiler.passes.assignment_checks import format_rebinding_error, format_truncation_error
from neurosim.core.compiler.threads.parallel_for import spread, thread_count
from neurosim.core.compiler.types.frames import (
    ArrayFieldType,
    GeneratorFieldType,
    Layout,
    ReferenceListFieldType,
    ScalarFieldType,
    get_generator_addresses,
)

__all__ = [
    "ArrayFieldType",
    "CompileFlags",
    "Compiler",
    "Elementwise",
    "GeneratorFieldType",
    "Layout",
    "ReferenceListFieldType",
    "ScalarFieldType",
    "call_address",
    "cast_like",
    "choose_chunk_count",
    "elementwise",
    "find_used_names",
    "format_rebinding_error",
    "format_truncation_error",
    "get_chunk_bounds",
    "get_generator_addresses",
    "is_jit_disabled",
    "is_option",
    "kernel",
    "make_array_view",
    "prefetch",
    "read_flag",
    "spread",
    "statistics",
    "thread_count",
]
