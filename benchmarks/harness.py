"""Timing, and the row that each comparison yields."""

import dataclasses
import importlib.util
import statistics
import time
from collections.abc import Callable, Mapping

#: ``--cpu-time`` and ``--repeats`` set these.
clock: Callable[[], float] = time.perf_counter
REPEATS = 7


@dataclasses.dataclass
class Row:
    """A measurement and its target. `value` is a ratio unless it has a `unit`, and None if it couldn't be measured."""

    work: str
    value: float | None
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "x"
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    note: str = ""

    @property
    def target(self) -> str:
        bounds = ((">=", self.at_least), ("<=", self.at_most))
        return " ".join(f"{sign} {bound:g} {self.unit}" for sign, bound in bounds if bound is not None)

    @property
    def verdict(self) -> str:
        if self.value is None:
            return "not run"
        is_too_low = self.at_least is not None and self.value < self.at_least
        is_too_high = self.at_most is not None and self.value > self.at_most
        return "MISSED" if is_too_low or is_too_high else "met" * bool(self.target)


def measure_seconds(function: Callable[..., object], *args: object, **options: object) -> float:
    """The duration of one call of `function`."""
    start_time = clock()
    function(*args, **options)
    return clock() - start_time


def measure_median_seconds(
    jobs: Mapping[str, Callable[[], object]], repeats: int | None = None, *, wall: bool = False
) -> dict[str, float]:
    """The median seconds of each job, after a warm-up. The jobs are interleaved, so noise affects all equally.

    `wall` selects the wall clock, for work in other processes, which this process's CPU time excludes.
    """
    read_clock = time.perf_counter if wall else clock
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + (repeats or REPEATS)):
        for name, job in jobs.items():
            start_time = read_clock()
            job()
            times[name].append(read_clock() - start_time)
    return {name: statistics.median(durations[1:]) for name, durations in times.items()}


def make_speedup_row(label: str, seconds: Mapping[str, float], at_least: float | None) -> Row:
    """How many times faster "neurosim" is than the fastest of the others in `seconds`."""
    peer = min((name for name in seconds if name != "neurosim"), key=seconds.__getitem__)
    return Row(label, seconds[peer] / seconds["neurosim"], at_least, seconds=dict(seconds), note=f"against {peer}")


def measure_thread_scaling(label: str, job: Callable[[], object], repeats: int | None = None) -> Row:
    """How many times faster a job is on two threads than on one, by the wall clock."""
    import neurosim as ns

    seconds: dict[str, list[float]] = {"one thread": [], "two threads": []}
    for _ in range(3):  # Interleaved in blocks and not by call, since BLAS's threads spin-wait after their last job.
        for thread_count, durations in enumerate(seconds.values(), 1):
            with ns.threads(thread_count):
                durations.append(measure_median_seconds({"job": job}, -(-(repeats or REPEATS) // 3), wall=True)["job"])
    medians = {name: statistics.median(durations) for name, durations in seconds.items()}
    return Row(
        f"{label}: two threads against one", medians["one thread"] / medians["two threads"], 1.7, seconds=medians
    )


def find_missing_peers(label: str, at_least: float | None, *modules: str) -> Row | None:
    """Return a row without a value if any of `modules` isn't installed, and otherwise None."""
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    return Row(label, None, at_least, note=f"{', '.join(missing)} is not installed") if missing else None
