"""``neurosim sweep``: runs a scenario over a grid of its options, and writes netCDF and CSV."""

import argparse
import copy
import dataclasses
import functools
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray

from neurosim.core.util.errors import BadValueError, SweepError, UnknownNameError, suggest_name
from neurosim.core.util.validation import lookup_option
from neurosim.lab.reports.report import format_value
from neurosim.lab.reports.report_writer import write_file
from neurosim.lab.reports.spreadsheets import format_csv
from neurosim.lab.scenarios.scenario import Options, Scenario
from neurosim.lab.sweeps.grid import RESERVED_NAMES
from neurosim.lab.sweeps.runner import sweep
from neurosim.lab.terminal import parse_options, status, suppress_status

_MAX_PRINTED_ROWS = 20
_MAX_PRINTED_COLUMNS = 12


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "neurosim sweep",
        description="Run a scenario for every combination of some of its options. Any other option is the scenario's.",
        allow_abbrev=False,
        add_help=False,
    )
    parser.add_argument("scenario", metavar="NAME|FILE.py")
    parser.add_argument(
        "--over", action="append", default=[], metavar="OPTION=A,B,C", help="an option and its values; can be repeated"
    )
    parser.add_argument("--repeats", type=int, default=1, help="runs of each point, each with a different seed")
    parser.add_argument("--jobs", type=int, help="worker processes; by default, all cores")
    parser.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler to use instead")
    return parser


def _parse_value(scenario: Scenario, config: Options, name: str, text: str) -> Any:
    """Parse `text` as the scenario's option `name` does. A flag takes no value, so a bool is parsed here."""
    default = getattr(config, name)
    if isinstance(default, bool):
        return lookup_option(name, text.lower(), {"true": True, "false": False})
    flag = f"--{name.replace('_', '-')}"
    arguments = [flag, *shlex.split(text)] if isinstance(default, tuple | list) else [f"{flag}={text}"]
    return getattr(
        parse_options(scenario.config_type, arguments, f"neurosim sweep {scenario.name}", default=config), name
    )


def _parse_axis(scenario: Scenario, config: Options, argument: str) -> tuple[str, list[Any]]:
    """Parse an ``--over`` argument, ``OPTION=A,B,C``, into a field's name and its values."""
    option, _, value_list = argument.partition("=")
    name = option.replace("-", "_")
    field_names = [field.name for field in dataclasses.fields(config) if field.name != "out"]
    if name not in field_names:
        raise UnknownNameError(f"{scenario.name} has no option {name!r} to sweep. {suggest_name(name, field_names)}")
    if not all(texts := [text.strip() for text in value_list.split(",")]):
        raise BadValueError(f"--over needs values, as in --over {name}=A,B,C, but got {argument!r}")
    return name, [_parse_value(scenario, config, name, text) for text in texts]


def _measure_point(
    module: Any, config: Options, file_versions: object, /, *, rng: np.random.Generator, **point: Any
) -> dict[str, Any]:
    """`file_versions` is unused. As a bound argument it is part of the fingerprint that identifies stored points."""
    # Each point has its own output directory, so that the files which a scenario writes don't collide.
    with tempfile.TemporaryDirectory() as output_directory, suppress_status():
        overrides = {"seed": int(rng.integers(2**31)), **point, "out": Path(output_directory)}
        report = Scenario(module).measure(dataclasses.replace(copy.deepcopy(config), **overrides))
    used_names = {*point, "seed", "holds", *RESERVED_NAMES}
    results = {f"{name} (metric)" if name in used_names else name: value for name, value in report.metrics.items()}
    return {**results, "holds": report.holds, **({} if "seed" in point else {"seed": overrides["seed"]})}


def _list_file_versions(config: Options, grid: dict[str, list[Any]]) -> list[tuple[str, int, int]]:
    """The path, size and modification time of each file at or under a path that an option other than --out names."""
    values = [value for name in vars(config) if name != "out" for value in grid.get(name, [getattr(config, name)])]
    paths = [value for value in values if isinstance(value, Path)]
    files = [
        file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()
    ]
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _write_results(results: xarray.Dataset, directory: Path) -> pd.DataFrame:
    """Write ``sweep.csv`` and ``sweep.nc``, and return the table in the former."""
    labels = {name: list(map(str, axis.values)) for name, axis in results.coords.items() if axis.dtype == object}
    results = results.assign_coords(labels)
    table = results.to_dataframe().reset_index()
    if "failure" in table:  # The NaN of a failed point has converted these columns to float, which --seed rejects.
        table = table.astype({"seed": "Int64", "holds": "boolean"})
    write_file(directory / "sweep.csv", format_csv(table).encode("utf-8-sig"))
    # In netCDF, a slash in a name would create a group.
    renamed = results.rename({name: str(name).replace("/", "∕") for name in results.data_vars})
    write_file(directory / "sweep.nc", renamed.to_netcdf(engine="h5netcdf"))
    return table


def _print_results(table: pd.DataFrame) -> None:
    """Columns that exceed the terminal's width continue below. Failures are omitted, since the error lists them."""
    table = table.drop(columns="failure", errors="ignore")
    if table.index.nlevels > 1 and not table.index.get_level_values("repeat").any():
        table = table.droplevel("repeat")
    width = shutil.get_terminal_size().columns
    text = table.to_string(
        max_rows=_MAX_PRINTED_ROWS, max_cols=_MAX_PRINTED_COLUMNS, line_width=width, float_format=format_value
    )
    print(text)


def sweep_command(arguments: Sequence[str]) -> int:
    if help_flags := {"-h", "--help"} & set(arguments):  # If a scenario is named, its own help follows.
        _build_parser().print_help()
        if not set(arguments) - help_flags:
            return 0
        print()
    options, scenario_arguments = _build_parser().parse_known_args(arguments)
    scenario = Scenario.find(options.scenario)
    config = parse_options(
        scenario.config_type, scenario_arguments, f"neurosim sweep {options.scenario}", scenario.description
    )
    if not options.over and options.repeats == 1:
        raise BadValueError(
            "a sweep needs --over or --repeats, as in --over seed=0,1,2 or --repeats 5; --help lists the options"
        )
    grid = dict(_parse_axis(scenario, config, argument) for argument in options.over)
    if len(grid) < len(options.over):
        raise BadValueError(f"an option is swept twice in {options.over}; give all its values in one --over")
    if "seed" in grid and options.repeats > 1:
        raise BadValueError(
            f"--over seed=... can't be combined with --repeats {options.repeats}: the repeats would be identical"
        )
    output_directory = config.out / scenario.name
    store_directory = output_directory / "sweep-store"
    config = dataclasses.replace(config, out=Path())
    function = functools.partial(_measure_point, scenario.module, config, _list_file_versions(config, grid))
    status(f"Finished points are saved in {store_directory}.")
    sweep_error = None
    try:
        results = sweep(
            function,
            grid,
            repeats=options.repeats,
            rng=config.seed,
            store=store_directory,
            jobs=options.jobs,
            cluster=options.cluster,
            errors="raise",
        )
    except SweepError as error:
        results, sweep_error = error.results, error
    if "holds" in results:
        table = _write_results(results.assign_attrs(scenario=scenario.name, config=repr(config)), output_directory)
        _print_results(table.set_index([*grid, "repeat"]))
        print(f"All claims hold at {int((table.holds == 1).sum())} of {len(table)} points.")
        print(f"Results: {output_directory / 'sweep.nc'} and {output_directory / 'sweep.csv'}")
    if sweep_error:
        raise sweep_error
    return 0
