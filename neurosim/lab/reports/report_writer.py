"""Writes a report's figures, CSV files, ``results.json`` and ``report.html``, and the index of several reports."""

import base64
import enum
import importlib.metadata
import io
import json
import math
import platform
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

import neurosim
from neurosim.core.util.atomic_write import retry_while_locked, write_atomically
from neurosim.lab.reports.report import Report, ReportBlock, format_value
from neurosim.lab.reports.scenario_result import ScenarioResult
from neurosim.lab.reports.spreadsheets import format_csv

_CLAIM_KEYS = ("name", "source", "expected", "measured", "holds")
_templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
_templates.filters["format_value"] = format_value


class RunInfo(NamedTuple):
    """The metadata of the run that produced a report."""

    scenario_name: str
    description: str
    config: Mapping[str, Any]
    is_quick: bool
    elapsed_seconds: float


def write_file(path: Path, content: bytes | memoryview) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def _write_page(path: Path, **context: Any) -> None:
    """Render the template that has the same file name as `path`."""
    write_file(path, _templates.get_template(path.name).render(context).encode())


def _to_json_value(value: Any) -> Any:
    """Convert a config value to strict JSON. What JSON can't represent, such as a path or NaN, becomes a string."""
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.name
    if hasattr(value, "tolist"):
        return _to_json_value(value.tolist())
    is_valid = value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))
    return value if is_valid else str(value)


def _get_versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in ("numpy", "scipy", "numba")}
    return {"neurosim": neurosim.__version__, "python": platform.python_version(), **libraries}


def _export_block(block: ReportBlock, directory: Path) -> ReportBlock:
    """Write the block's file, if it has one. A figure's content becomes (name, base64 PNG, width in CSS pixels)."""
    if block.block_type == "csv":
        name, frame = block.content
        write_file(directory / f"{name}.csv", format_csv(frame).encode())
    if block.block_type != "figure":
        return block
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    name, figure = block.content
    figure.set_dpi(140)
    FigureCanvasAgg(figure).print_png(image := io.BytesIO())  # savefig would draw it twice.
    write_file(directory / f"{name}.png", image.getvalue())
    width = round(figure.get_figwidth() * 100)
    return block._replace(content=(name, base64.b64encode(image.getvalue()).decode(), width))


def write_report(directory: Path, report: Report, info: RunInfo) -> None:
    results = {
        "scenario": info.scenario_name,
        "config": _to_json_value(info.config),
        "versions": _get_versions(),
        "metrics": report.metrics,
        "claims": [{key: getattr(claim, key) for key in _CLAIM_KEYS} for claim in report.claims],
    }
    # If drawing a figure fails, the results must be saved already, and an earlier run's page must not remain.
    write_file(directory / "results.json", json.dumps(results, indent=2, allow_nan=False).encode())
    retry_while_locked(lambda: (directory / "report.html").unlink(missing_ok=True))
    blocks = [_export_block(block, directory) for block in report.blocks]
    _write_page(directory / "report.html", report=report, blocks=blocks, results=results, info=info)


def write_index(directory: Path, results: Iterable[ScenarioResult], scenario_count: int) -> Path:
    """Write ``index.html`` and return its path. After an interrupt, there are fewer results than `scenario_count`."""
    path = directory / "index.html"
    _write_page(path, results=sorted(results, key=lambda result: result.name), scenario_count=scenario_count)
    return path
