"""The ``neurosim`` command. Its exit status is 1 if a claim fails, and 2 for a usage error or any other exception."""

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from neurosim.core.util.errors import BadValueError, UnknownNameError, suggest_name
from neurosim.lab.scenarios.scenario import Scenario, list_built_in_names, read_built_in_summary, tune_garbage_collector
from neurosim.lab.terminal import (
    QUICK_RUN_NOTICE,
    configure_output_streams,
    format_error,
    parse_options,
    print_claims,
    print_heading,
    print_table,
    status,
)


class _Command(NamedTuple):
    usage: str
    description: str
    #: As "module:function", so that it is imported only when used. It takes the arguments and returns the exit status.
    entry_point: str


_COMMANDS = {
    "list": _Command("list", "describe the built-in scenarios", f"{__name__}:list_command"),
    "run": _Command("run NAME|FILE.py|all [OPTIONS]", "run a scenario and write its report", f"{__name__}:run_command"),
    "sweep": _Command(
        "sweep NAME|FILE.py --over OPTION=A,B,C",
        "run a scenario over a grid of its options",
        "neurosim.lab.sweeps.command:sweep_command",
    ),
    "debug": _Command(
        "debug NAME|FILE.py|CHECKPOINT", "step, inspect and rewind a network", "neurosim.debug.command:main"
    ),
}


def list_command(arguments: Sequence[str]) -> int:
    if arguments:
        raise BadValueError(f"list takes no arguments, but got {' '.join(arguments)!r}")
    print_table(["scenario", "what it shows"], [(name, read_built_in_summary(name)) for name in list_built_in_names()])
    return 0


def run_command(arguments: Sequence[str]) -> int:
    name, *options = arguments or [""]
    if name in ("all", "-h", "--help"):
        from neurosim.lab.scenarios.run_all import run_all_command  # It imports multiprocessing.

        return run_all_command(options if name == "all" else [name])
    if not name or name.startswith("-"):
        raise BadValueError("name a scenario, a .py file or 'all' first; 'neurosim list' shows the scenarios")
    return _run_scenario(Scenario.find(name), options, f"neurosim run {name}")


def _run_scenario(scenario: Scenario, arguments: Sequence[str], program: str) -> int:
    config = parse_options(scenario.config_type, arguments, program, scenario.description)
    print_heading(scenario.name, scenario.summary)
    if scenario.is_quick(config):
        status(QUICK_RUN_NOTICE)
    tune_garbage_collector(scenario, config)
    report = scenario.run(config)
    print_claims(report.claims, config.out / scenario.name)
    return 0 if report.holds else 1


def _dispatch_command(arguments: Sequence[str]) -> int:
    name, *command_arguments = arguments or ["--help"]
    if name in ("-h", "--help"):
        rows = [(f"neurosim {command.usage}", command.description) for command in _COMMANDS.values()]
        print_table(["usage", ""], rows)
        return 0
    if name == "--version":
        print(importlib.import_module("neurosim").__version__)
        return 0
    if name not in _COMMANDS:
        raise UnknownNameError(f"there is no command {name!r}. {suggest_name(name, _COMMANDS)}")
    module_name, _, function_name = _COMMANDS[name].entry_point.partition(":")
    return int(getattr(importlib.import_module(module_name), function_name)(command_arguments))


def _call_and_report_errors(command: Callable[[], int]) -> int:
    """Return the exit status of `command`. An exception is printed and converted to an exit status."""
    configure_output_streams()
    try:
        return command()
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Exception as error:
        print(format_error(error), file=sys.stderr)
        return 2


def main(arguments: Sequence[str] | None = None) -> int:
    return _call_and_report_errors(lambda: _dispatch_command(sys.argv[1:] if arguments is None else arguments))


def script() -> NoReturn:
    """Run the main module as a scenario, with the options in ``sys.argv``, and exit as ``neurosim run`` would.

    Call it at the end of the file, under ``if __name__ == "__main__":``.
    """
    sys.exit(
        _call_and_report_errors(lambda: _run_scenario(Scenario(sys.modules["__main__"]), sys.argv[1:], sys.argv[0]))
    )
