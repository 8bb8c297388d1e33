"""``neurosim debug``: opens the prompt on a scenario, a script or a checkpoint."""

import sys
from collections.abc import Sequence
from pathlib import Path

from neurosim.core.graph.network import Network
from neurosim.core.io.checkpoint import load
from neurosim.core.runtime.scheduler import Scheduler
from neurosim.core.util.errors import BadValueError
from neurosim.debug.debugger import Debugger
from neurosim.debug.terminal.prompt import Prompt
from neurosim.lab.scenarios.scenario import Scenario, import_script, list_built_in_names
from neurosim.lab.terminal import parse_options

USAGE = """Opens a prompt that steps, inspects and rewinds a network.

neurosim debug NAME [OPTIONS]
    The network of a scenario, built in or in a .py file.
neurosim debug FILE.py
    The Scheduler or Network that a script defines, or that its build() returns.
neurosim debug CHECKPOINT.npz [FILE.py]
    A checkpoint, after running the script that defines its classes."""


def _build_scenario_network(scenario: Scenario, options: Sequence[str]) -> Network:
    return scenario.build(
        parse_options(scenario.config_type, options, f"neurosim debug {scenario.name}", scenario.description)
    )


def _load_script(path: Path, options: Sequence[str]) -> Scheduler | Network:
    module = import_script(path)
    if hasattr(module, "run") and hasattr(module, "build"):
        return _build_scenario_network(Scenario(module), options)
    if options:
        raise BadValueError(f"{path} is not a scenario, so it takes no options")
    values = list(vars(module).values())[::-1]
    if schedulers := [value for value in values if isinstance(value, Scheduler)]:
        return schedulers[0]
    if networks := [value for value in values if isinstance(value, Network)]:
        return max(networks, key=len)  # The others may be nested in it.
    if isinstance(built := module.build() if hasattr(module, "build") else None, Scheduler | Network):
        return built
    raise BadValueError(f"{path} has no Scheduler or Network at its top level, and no build() that returns one")


def _load_scheduler(target: str, options: Sequence[str]) -> Scheduler:
    loaded: Scheduler | Network
    if target.endswith(".py"):
        loaded = _load_script(Path(target), options)
    elif target in list_built_in_names() or not (Path(target).suffix or Path(target).is_file()):
        loaded = _build_scenario_network(Scenario.find(target), options)
    else:
        for script in options:
            import_script(Path(script))
        loaded = load(target)
        if not isinstance(loaded, Scheduler | Network):
            raise BadValueError(f"{target} holds a {type(loaded).__name__}, not a Scheduler or a Network")
    return loaded if isinstance(loaded, Scheduler) else Scheduler(loaded)


def main(arguments: Sequence[str]) -> int:
    """Run the prompt. The exit status is 2 if the commands were piped in and one of them failed."""
    if not arguments or arguments[0].startswith("-"):
        print(USAGE)
        return 0 if arguments and arguments[0] in ("-h", "--help") else 2
    sim = _load_scheduler(arguments[0], arguments[1:])
    prompt = Prompt(Debugger(sim))
    print(f"{sim.network!r}\n'help' lists the commands.")
    prompt.do_where("")
    prompt.run_interactively()
    return 2 * (prompt.has_failed and not sys.stdin.isatty())
