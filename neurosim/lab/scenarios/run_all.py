"""``neurosim run all``: runs every built-in scenario, and writes an index of their reports."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.validation import validate_int
from neurosim.lab.reports.report_writer import write_index
from neurosim.lab.reports.scenario_result import ScenarioResult
from neurosim.lab.scenarios.parallel_runner import get_default_job_count, run_in_parallel, try_scenario
from neurosim.lab.scenarios.scenario import Options, Scenario, create_output_directory, list_built_in_names
from neurosim.lab.terminal import QUICK_RUN_NOTICE, parse_options, print_claims, print_heading, status

_DESCRIPTION = "Run every built-in scenario. For the options of one, use: neurosim run NAME|FILE.py --help"


@dataclasses.dataclass
class _RunAllOptions(Options):
    data: Path | None = None
    """The directory that holds the data sets, such as mnist/ and trackml/."""
    jobs: int | None = None
    """The number of scenarios that run at once. The default is the number of cores, or 1 with --full."""


def _choose_job_count(options: _RunAllOptions) -> int:
    if options.jobs is not None:
        return validate_int("--jobs", options.jobs, 1)
    return 1 if options.full else get_default_job_count()  # A full run uses all the cores itself.


def _check_data_directory(directory: Path) -> None:
    scenarios = [Scenario.find(name) for name in list_built_in_names()]
    if not any(scenario.data_in(directory) for scenario in scenarios):
        names = ", ".join(sorted({scenario.data_set for scenario in scenarios if scenario.data_set}))
        raise BadValueError(
            f"with 'all', --data is the directory that holds the data sets ({names}); {directory} has none"
        )


def run_all_command(arguments: Sequence[str]) -> int:
    options = parse_options(_RunAllOptions, arguments, "neurosim run all", _DESCRIPTION)
    names = list_built_in_names()
    job_count = min(_choose_job_count(options), len(names))
    validate_int("--seed", options.seed)
    if options.data:
        _check_data_directory(options.data)
    create_output_directory(options.out)
    results: list[ScenarioResult] = []

    def report_result(result: ScenarioResult) -> None:
        results.append(result)
        print_heading(f"\n[{len(results)}/{len(names)}] {result.name}", result.summary)
        error_text = result.error_details and f"{result.error_details}\n"
        print(result.captured_output + error_text, end="", file=sys.stderr, flush=True)
        if not result.error:
            print_claims(result.claims, options.out / result.name)

    print(f"Running {len(names)} scenarios, {job_count} at a time. A first run also has to compile.", flush=True)
    if not options.full:
        status(QUICK_RUN_NOTICE)
    try:
        if job_count > 1:
            run_in_parallel(names, options, job_count, report_result)
        else:
            for name in names:
                status(f"Running {name}")
                report_result(try_scenario(name, options))
    finally:  # The finished scenarios are indexed after Ctrl-C too.
        if results:
            print(f"\nIndex: {write_index(options.out, results, len(names))}")
    failed_names = sorted(result.name for result in results if not result.holds)
    print(f"Failed: {', '.join(failed_names)}" if failed_names else f"All claims hold in {len(results)} scenarios.")
    return 2 if any(result.error for result in results) else int(bool(failed_names))
