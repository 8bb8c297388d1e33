"""Time neurosim and its peers, on the same work, precision and threads, after checking that the outputs agree."""

import argparse
import dataclasses
import importlib
import json
import os
import platform
import time
from pathlib import Path

from benchmarks import harness

AREAS = sorted(p.stem for p in Path(__file__).parent.glob("[a-z]*.py") if "\ndef measure_rows(" in p.read_text("utf-8"))


def limit_threads(count):
    """Call this before any numerical library is imported, since each reads these variables only once."""
    for library in "OMP", "OPENBLAS", "MKL", "NUMBA":
        os.environ[f"{library}_NUM_THREADS"] = str(count)
    os.environ["PJRT_NPROC"] = str(count)
    os.environ["XLA_FLAGS"] = (
        f"--xla_cpu_multi_thread_eigen={str(count > 1).lower()} intra_op_parallelism_threads={count}"
    )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"any of {', '.join(AREAS)}; by default all")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows to this file")
    parser.add_argument("--threads", type=int, default=1, help="the thread count of every library (default 1)")
    parser.add_argument("--repeats", type=int, default=harness.REPEATS, help="the number of timings for each median")
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time, for a busy machine")
    options = parser.parse_args()
    if unknown := set(options.areas) - set(AREAS):
        parser.error(f"there is no area {unknown.pop()!r}; choose from {', '.join(AREAS)}")
    limit_threads(options.threads)
    harness.REPEATS, harness.clock = options.repeats, time.process_time if options.cpu_time else time.perf_counter
    results = {"machine": platform.platform(), "threads": options.threads, "cpu_time": options.cpu_time, "rows": []}
    for area in options.areas or AREAS:
        print(area)
        for row in importlib.import_module(f"benchmarks.{area}").measure_rows():
            value = "-" if row.value is None else f"{row.value:.3g} {row.unit}"
            times = ", ".join(f"{name} {seconds:.3g} s" for name, seconds in row.seconds.items())
            details = "; ".join(filter(None, [row.note, times]))
            print(f"  {row.work:<64} {value:>10}  {row.target:<12} {row.verdict:<8} {details}", flush=True)
            results["rows"].append({"area": area, **dataclasses.asdict(row), "verdict": row.verdict})
            if options.json:
                options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
