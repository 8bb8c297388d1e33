"""Emits the thread pool, which distributes the chunks of one job over its caller and some worker threads.

A worker is started on demand, and exits when its mailbox has been empty for about a millisecond. So it is still running
for the jobs of successive ticks, and an otherwise occupied process has no worker threads.
"""

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir as llvm
from numba import types
from numba.core import callconv, cgutils

from neurosim.core.compiler.intrinsics import emit_external_call
from neurosim.core.compiler.threads.atomics import (
    INT,
    VOID,
    WORD,
    AtomicInt64Array,
    emit_current_cpu,
    emit_exclude_cpu,
    emit_lock_acquire,
    emit_lock_release,
    emit_loop,
    emit_thread_yield,
)

#: Starting a thread takes tens of microseconds, so a shorter job than this runs on one thread.
MIN_PARALLEL_NANOSECONDS = 60_000
#: With fewer chunks, threads would often be idle while the last one runs.
MIN_CHUNK_COUNT, MAX_CHUNK_COUNT = 8, 256
#: How many times a worker polls for its next job before it exits, and a caller for completion before it blocks.
_WORKER_POLL_COUNT, _CALLER_POLL_COUNT = 4_000, 500_000

# The indices in `pool_state`: the thread limit, whether a job is using the workers, and a row of mailboxes for each CPU
# that a caller may run on. A mailbox holds a job's address, `_NO_WORKER` or `_WORKER_IDLE`.
THREAD_LIMIT, _IS_BUSY, _MAILBOXES = range(3)
_MAILBOX_ROW_COUNT, _SYMBOL = 64, "neurosim_threads"
_NO_WORKER, _WORKER_IDLE = range(2)
pool_state = np.zeros(_MAILBOXES + _MAILBOX_ROW_COUNT * MAX_CHUNK_COUNT, np.int64)
# 0 means that `get_thread_limit` has yet to determine the limit.
pool_state[THREAD_LIMIT] = numba.config.NUMBA_NUM_THREADS if "NUMBA_NUM_THREADS" in os.environ else 0
llvmlite.binding.add_symbol(_SYMBOL, pool_state.ctypes.data)  # Cached code refers to it by name.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool_state))  # A worker may outlive this module.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: pool_state[_IS_BUSY:].fill(0))

# The word indices in a job. A worker may read it after it has completed, so it is reference-counted.
(
    _FUNCTION,
    _CHUNK_COUNT,
    _ARGUMENTS,
    _THREAD_COUNT,
    _FAILURE_COUNT,
    _STATUS_CODE,
    _EXCEPTION,
    _START_LOCK,
    _FINISH_LOCK,
) = range(9)
# Frequently written words are a cache line apart. Each thread's range of chunks has a counter of those claimed.
_CACHE_LINE_WORDS = 8
_PENDING_COUNT, _REFERENCE_COUNT, _COUNTERS = 2 * _CACHE_LINE_WORDS, 2 * _CACHE_LINE_WORDS + 1, 3 * _CACHE_LINE_WORDS


def get_thread_limit() -> int:
    """The default respects a container's CPU quota. It is computed on first use, since joblib takes 60 ms to import."""
    if not pool_state[THREAD_LIMIT]:
        import joblib

        default = min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)
        pool_state[THREAD_LIMIT] = pool_state[THREAD_LIMIT] or default  # Another thread may have set a limit meanwhile.
    return int(pool_state[THREAD_LIMIT])


def emit_thread_limit(context: Any, builder: Any) -> Any:
    """Emit `get_thread_limit`, which enters Python only while the limit is unknown."""
    limit = cgutils.alloca_once_value(builder, _get_pool_state(builder)[THREAD_LIMIT])
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(limit))):
        python = context.get_python_api(builder)
        gil_state = python.gil_ensure()
        function = python.unserialize(python.serialize_object(get_thread_limit))
        result = python.call_function_objargs(function, ())
        python.decref(function)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            python.gil_release(gil_state)
            context.call_conv.return_exc(builder)
        builder.store(python.long_as_longlong(result), limit)
        python.decref(result)
        python.gil_release(gil_state)
    return builder.load(limit)


def _get_pool_state(builder: Any) -> AtomicInt64Array:
    symbol = builder.module.globals.get(_SYMBOL)
    symbol = symbol or llvm.GlobalVariable(builder.module, llvm.ArrayType(WORD, len(pool_state)), _SYMBOL)
    return AtomicInt64Array(builder, builder.ptrtoint(symbol, WORD))


def _define_function(module: Any, name: str, function_type: Any) -> tuple[Any, Any]:
    function = llvm.Function(module, function_type, module.get_unique_name(name))
    function.linkage = "internal"
    function.attributes.add("noinline")
    return function, llvm.IRBuilder(function.append_basic_block())


def _get_function_type(context: Any, argument_count: int) -> Any:
    return context.call_conv.get_function_type(types.none, [types.int64] * argument_count)


def _call_address(context: Any, builder: Any, address: Any, *args: Any) -> Any:
    """Call a function of some integers by numba's calling convention. Returns its status."""
    function = builder.inttoptr(address, _get_function_type(context, len(args)).as_pointer())
    return context.call_conv.call_function(builder, function, types.none, [types.int64] * len(args), args)[0]


def _propagate_error(context: Any, builder: Any, status: Any) -> None:
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)


def _run_chunks(context: Any, builder: Any, job: AtomicInt64Array, thread_index: Any) -> None:
    """Run chunks until none remains: first this thread's own range, then those left in the other threads' ranges.

    So from one tick to the next, a chunk mostly stays on the core that has its data in the cache.
    """
    thread_count, chunk_count = job[_THREAD_COUNT], job[_CHUNK_COUNT]
    with cgutils.for_range(builder, thread_count) as loop:
        range_index = builder.urem(builder.add(thread_index, loop.index), thread_count)
        first, end = (
            builder.udiv(builder.mul(builder.add(range_index, WORD(k)), chunk_count), thread_count) for k in (0, 1)
        )
        claimed = job.slice_from(builder.add(WORD(_COUNTERS), builder.mul(range_index, WORD(_CACHE_LINE_WORDS))))
        with emit_loop(builder) as break_if:
            chunk_index = builder.add(first, claimed.fetch_add(0, 1))
            break_if(builder.icmp_signed(">=", chunk_index, end))
            _run_chunk(context, builder, job, chunk_index)


def _run_chunk(context: Any, builder: Any, job: AtomicInt64Array, chunk_index: Any) -> None:
    """After a failure, the remaining chunks are counted as finished without running."""
    with builder.if_then(job.is_equal(_FAILURE_COUNT, 0)):
        status = _call_address(context, builder, job[_FUNCTION], chunk_index, job[_ARGUMENTS])
        with builder.if_then(status.is_error), job.add_and_branch(_FAILURE_COUNT, 1, if_previous=0):
            job[_STATUS_CODE] = builder.sext(status.code, WORD)
            job[_EXCEPTION] = builder.ptrtoint(status.excinfoptr, WORD)
    with job.add_and_branch(_PENDING_COUNT, -1, if_previous=1):
        emit_lock_release(builder, job[_FINISH_LOCK])


def _release_job(builder: Any, job: AtomicInt64Array) -> None:
    with job.add_and_branch(_REFERENCE_COUNT, -1, if_previous=1):
        for lock in _START_LOCK, _FINISH_LOCK:
            emit_external_call(builder, "PyThread_free_lock", VOID, job[lock])
        emit_external_call(builder, "PyMem_RawFree", VOID, job.address)


def _get_mailbox(builder: Any, mailbox_index: Any) -> AtomicInt64Array:
    return _get_pool_state(builder).slice_from(builder.add(mailbox_index, WORD(_MAILBOXES)))


def _define_worker(context: Any, module: Any) -> Any:
    """The entry function of a worker thread. Its argument is the index of the worker's mailbox."""
    function, builder = _define_function(module, "neurosim_worker", llvm.FunctionType(VOID, [WORD]))
    thread_index = builder.add(builder.urem(function.args[0], WORD(MAX_CHUNK_COUNT)), WORD(1))
    mailbox = _get_mailbox(builder, function.args[0])
    with emit_loop(builder) as exit_if:
        job = AtomicInt64Array(builder, mailbox.exchange_value(0, WORD(_WORKER_IDLE)))
        emit_lock_acquire(builder, job[_START_LOCK])
        emit_lock_release(builder, job[_START_LOCK])
        _run_chunks(context, builder, job, thread_index)
        _release_job(builder, job)
        with cgutils.for_range(builder, WORD(_WORKER_POLL_COUNT)) as loop:
            with builder.if_then(builder.not_(mailbox.is_equal(0, _WORKER_IDLE))):
                loop.do_break()
            emit_thread_yield(builder)
        exit_if(mailbox.compare_exchange(0, _WORKER_IDLE, _NO_WORKER))
    builder.ret_void()
    return function


def _post_job(builder: Any, job: AtomicInt64Array, worker: Any, cpu: Any, index: Any) -> None:
    """Put a job in one mailbox, and start its worker if none is running."""
    mailbox_index = builder.add(builder.mul(builder.urem(cpu, WORD(_MAILBOX_ROW_COUNT)), WORD(MAX_CHUNK_COUNT)), index)
    mailbox = _get_mailbox(builder, mailbox_index)
    job.fetch_add(_REFERENCE_COUNT, 1)
    previous = mailbox.exchange_value(0, job.address)
    with builder.if_then(builder.icmp_unsigned(">", previous, WORD(_WORKER_IDLE))):  # Unclaimed job.
        _release_job(builder, AtomicInt64Array(builder, previous))
    with builder.if_then(builder.icmp_signed("==", previous, WORD(_NO_WORKER))):
        # Until its affinity has been set, the thread must neither occupy this CPU nor exit.
        emit_lock_acquire(builder, job[_START_LOCK])
        thread = emit_external_call(
            builder, "PyThread_start_new_thread", WORD, builder.ptrtoint(worker, WORD), mailbox_index
        )
        with builder.if_else(builder.icmp_signed("==", builder.trunc(thread, INT), INT(-1))) as (failed, started):
            with failed:  # The other threads run its chunks.
                mailbox[0] = WORD(_NO_WORKER)
                job.fetch_add(_REFERENCE_COUNT, -1)
            with started:
                emit_exclude_cpu(builder, thread, cpu)
        emit_lock_release(builder, job[_START_LOCK])


def _run_in_parallel(
    context: Any, builder: Any, function: Any, chunk_count: Any, arguments: Any, thread_count: Any
) -> Any:
    """Run a job on this thread and on workers. Returns the status of the first chunk that failed, if any."""
    python = context.get_python_api(builder)
    gil_state = python.gil_ensure()
    thread_state = python.save_thread()  # A chunk needs the GIL to print, and to allocate under tracemalloc.
    size = builder.add(WORD(_COUNTERS), builder.mul(thread_count, WORD(_CACHE_LINE_WORDS)))
    job = AtomicInt64Array(builder, emit_external_call(builder, "PyMem_RawCalloc", WORD, size, WORD(8)))
    job[_FUNCTION], job[_CHUNK_COUNT], job[_ARGUMENTS] = function, chunk_count, arguments
    job[_THREAD_COUNT], job[_PENDING_COUNT], job[_REFERENCE_COUNT] = thread_count, chunk_count, WORD(1)
    for lock in _START_LOCK, _FINISH_LOCK:
        job[lock] = emit_external_call(builder, "PyThread_allocate_lock", WORD)
    emit_lock_acquire(builder, job[_FINISH_LOCK])
    cpu, worker = emit_current_cpu(builder), _define_worker(context, builder.module)
    with cgutils.for_range(builder, builder.sub(thread_count, WORD(1))) as loop:
        _post_job(builder, job, worker, cpu, loop.index)
    _run_chunks(context, builder, job, WORD(0))
    with cgutils.for_range(builder, WORD(_CALLER_POLL_COUNT)) as loop, builder.if_then(job.is_equal(_PENDING_COUNT, 0)):
        loop.do_break()
    emit_lock_acquire(builder, job[_FINISH_LOCK])
    code, exception = builder.trunc(job[_STATUS_CODE], INT), builder.inttoptr(job[_EXCEPTION], callconv.excinfo_ptr_t)
    _release_job(builder, job)
    python.restore_thread(thread_state)
    python.gil_release(gil_state)
    return context.call_conv._get_return_status(builder, code, exception)


def _get_job_runner(context: Any, module: Any) -> Any:
    """The module's function of (function, chunk_count, arguments) that runs a job, in parallel if possible."""
    if "neurosim_run_job" in module.globals:
        return module.globals["neurosim_run_job"]
    runner, builder = _define_function(module, "neurosim_run_job", _get_function_type(context, 3))
    function, chunk_count, arguments = context.call_conv.decode_arguments(builder, [types.int64] * 3, runner)
    with builder.if_then(builder.icmp_signed(">", chunk_count, WORD(1))):
        pool, thread_count = _get_pool_state(builder), chunk_count
        for limit in emit_thread_limit(context, builder), WORD(MAX_CHUNK_COUNT):
            thread_count = builder.select(builder.icmp_signed("<", thread_count, limit), thread_count, limit)
        is_parallel = builder.icmp_signed(">", thread_count, WORD(1))
        with builder.if_then(is_parallel), builder.if_then(pool.compare_exchange(_IS_BUSY, 0, 1)):
            status = _run_in_parallel(context, builder, function, chunk_count, arguments, thread_count)
            pool[_IS_BUSY] = WORD(0)
            _propagate_error(context, builder, status)
            context.call_conv.return_native_none(builder)
    with cgutils.for_range(builder, chunk_count) as loop:
        _propagate_error(context, builder, _call_address(context, builder, function, loop.index, arguments))
    context.call_conv.return_native_none(builder)
    return runner


def emit_job(
    context: Any, builder: Any, chunk_count: Any, values: Sequence[Any], emit_chunk: Callable[..., object]
) -> None:
    """Emit a job whose chunks each run the code that ``emit_chunk(builder, chunk_index, values)`` emits."""
    packed = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, values))
    function, chunk_builder = _define_function(builder.module, "spread_chunk", _get_function_type(context, 2))
    chunk_index, address = context.call_conv.decode_arguments(chunk_builder, [types.int64] * 2, function)
    loaded = chunk_builder.load(chunk_builder.inttoptr(address, packed.type))
    emit_chunk(chunk_builder, chunk_index, cgutils.unpack_tuple(chunk_builder, loaded, len(values)))
    context.call_conv.return_native_none(chunk_builder)
    runner = _get_job_runner(context, builder.module)
    runner, code, arguments = (builder.ptrtoint(pointer, WORD) for pointer in (runner, function, packed))
    _propagate_error(context, builder, _call_address(context, builder, runner, code, chunk_count, arguments))
