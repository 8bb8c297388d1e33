"""Emits LLVM IR for atomic integers, locks and CPU affinity. Python's C functions for locks need no GIL."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from llvmlite import ir as llvm
from numba.core import cgutils

from neurosim.core.compiler.intrinsics import emit_external_call

WORD, INT, VOID = llvm.IntType(64), llvm.IntType(32), llvm.VoidType()
_CPU_SET = llvm.IntType(1024)


class AtomicInt64Array:
    """Integers in memory that several threads read and write. Loads acquire, and stores release."""

    def __init__(self, builder: Any, address: Any) -> None:
        self.builder, self.address = builder, address

    def _get_pointer(self, index: int) -> Any:
        return self.builder.inttoptr(self.builder.add(self.address, WORD(8 * index)), WORD.as_pointer())

    def __getitem__(self, index: int) -> Any:
        return self.builder.load_atomic(self._get_pointer(index), "acquire", 8)

    def __setitem__(self, index: int, value: Any) -> None:
        self.builder.store_atomic(value, self._get_pointer(index), "release", 8)

    def slice_from(self, index: Any) -> "AtomicInt64Array":
        return AtomicInt64Array(self.builder, self.builder.add(self.address, self.builder.mul(index, WORD(8))))

    def is_equal(self, index: int, value: int) -> Any:
        return self.builder.icmp_signed("==", self[index], WORD(value))

    def fetch_add(self, index: int, increment: int) -> Any:
        """Returns the previous value."""
        return self.builder.atomic_rmw("add", self._get_pointer(index), WORD(increment), "acq_rel")

    def exchange_value(self, index: int, value: Any) -> Any:
        """Returns the previous value."""
        return self.builder.atomic_rmw("xchg", self._get_pointer(index), value, "acq_rel")

    def compare_exchange(self, index: int, expected: int, new: int) -> Any:
        """Store `new` if the element equals `expected`. Returns whether it did."""
        result = self.builder.cmpxchg(self._get_pointer(index), WORD(expected), WORD(new), "acq_rel", "acquire")
        return self.builder.extract_value(result, 1)

    def add_and_branch(self, index: int, increment: int, *, if_previous: int) -> Any:
        """Add `increment`. Returns a context manager whose block runs if the element equalled `if_previous`."""
        previous = self.fetch_add(index, increment)
        return self.builder.if_then(self.builder.icmp_signed("==", previous, WORD(if_previous)))


def emit_lock_acquire(builder: Any, lock: Any) -> None:
    emit_external_call(builder, "PyThread_acquire_lock", INT, lock, INT(1))


def emit_lock_release(builder: Any, lock: Any) -> None:
    emit_external_call(builder, "PyThread_release_lock", VOID, lock)


def emit_thread_yield(builder: Any) -> None:
    emit_external_call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", INT)


def emit_current_cpu(builder: Any) -> Any:
    if sys.platform != "linux":
        return WORD(0)
    return builder.zext(builder.and_(emit_external_call(builder, "sched_getcpu", INT), INT(_CPU_SET.width - 1)), WORD)


def emit_exclude_cpu(builder: Any, thread: Any, cpu: Any) -> None:
    """In a virtual machine, Linux may queue a new thread on its parent's CPU for milliseconds."""
    if sys.platform == "linux":
        affinity, size = cgutils.alloca_once_value(builder, _CPU_SET(0)), WORD(_CPU_SET.width // 8)
        emit_external_call(builder, "sched_getaffinity", INT, INT(0), size, affinity)
        other_cpus = builder.not_(builder.shl(_CPU_SET(1), builder.zext(cpu, _CPU_SET)))
        builder.store(builder.and_(builder.load(affinity), other_cpus), affinity)
        # With an empty set the call fails, and has no effect.
        emit_external_call(builder, "pthread_setaffinity_np", INT, thread, size, affinity)


@contextlib.contextmanager
def emit_loop(builder: Any) -> Iterator[Any]:
    """An infinite loop. Yields a function that emits a break on a condition."""
    loop_block, exit_block = builder.append_basic_block(), builder.append_basic_block()

    def break_if(condition: Any) -> None:
        with builder.if_then(condition):
            builder.branch(exit_block)

    builder.branch(loop_block)
    builder.position_at_end(loop_block)
    yield break_if
    builder.branch(loop_block)
    builder.position_at_end(exit_block)
