"""Terminal input and output for all commands: option parsing, status lines, tables and error messages."""

import codecs
import contextlib
import contextvars
import io
import sys
import traceback
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from neurosim.core.util.errors import NeurosimError
from neurosim.core.util.progress import get_console
from neurosim.lab.reports.report import Claim

QUICK_RUN_NOTICE = "This is a quick run; --full runs the whole experiment."
_is_status_suppressed = contextvars.ContextVar("is_status_suppressed", default=False)
_CELL_STYLES = {"holds": "green", "FAILS": "bold red"}
_ASCII_SYMBOLS = {
    "≥": ">=",
    "≤": "<=",
    "≈": "~",
    "≠": "!=",
    "±": "+/-",
    "−": "-",
    "–": "-",
    "×": "x",
    "·": "*",
    "√": "sqrt",
    "→": "->",
    "←": "<-",
    "‖": "||",
    "λ": "lambda",
}


def _transliterate_character(character: str) -> str:
    """Return ASCII for a symbol, a Greek letter or a subscript, and an escape sequence for any other character."""
    if character in _ASCII_SYMBOLS:
        return _ASCII_SYMBOLS[character]
    match unicodedata.name(character, "").split():
        case ["GREEK", "SMALL" | "CAPITAL" as letter_case, "LETTER", name]:
            return name.lower() if letter_case == "SMALL" else name.capitalize()
    return unicodedata.normalize("NFKC", character).encode("ascii", "backslashreplace").decode()


def _handle_encoding_error(error: Any) -> tuple[str, int]:
    return "".join(map(_transliterate_character, error.object[error.start : error.end])), error.end


def configure_output_streams() -> None:
    """Make any text printable in any encoding, such as the code page of redirected output on Windows."""
    codecs.register_error(__name__, _handle_encoding_error)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=__name__)


def parse_options(
    config_type: Any, arguments: Sequence[str], program: str, description: str = "", **tyro_options: Any
) -> Any:
    """Parse `arguments` into an instance of the dataclass `config_type`, each of whose fields is an option."""
    import tyro

    return tyro.cli(config_type, args=list(arguments), prog=program, description=description, **tyro_options)


def status(text: str) -> None:
    """Print a progress message on standard error.

    Nothing is printed in the points of ``neurosim sweep``, or in the worker processes of ``neurosim run all``.

    Parameters
    ----------
    text : str
        The message, as plain text.
    """
    if not _is_status_suppressed.get():
        get_console().print(f"  {text}", markup=False, highlight=False, style="dim")


@contextlib.contextmanager
def suppress_status() -> Iterator[None]:
    """Within the block, `status` prints nothing."""
    token = _is_status_suppressed.set(True)
    try:
        yield
    finally:
        _is_status_suppressed.reset(token)


def print_heading(name: str, summary: str) -> None:
    """In a terminal, `name` is bold and lines break between words."""
    from rich.console import Console
    from rich.text import Text

    Console().print(Text.assemble((f"{name}:", "bold"), " ", summary), soft_wrap=not sys.stdout.isatty())


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """In a narrow terminal, cells are wrapped and never truncated."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(Text(name), overflow="fold") for name in header), box=None, padding=(0, 1))
    for row in rows:
        table.add_row(*(Text(cell, _CELL_STYLES.get(cell, "")) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)


def print_claims(claims: Sequence[Claim], report_directory: Path) -> None:
    """Print a table of the claims, and the path of the report."""
    rows = [
        ("holds" if claim.holds else "FAILS", claim.name, claim.shown, claim.expected, claim.source) for claim in claims
    ]
    if rows:
        print_table(["", "claim", "measured", "expected", "source"], rows)
    print(f"Report: {report_directory / 'report.html'}", flush=True)


def _is_script_frame(frame: FrameType) -> bool:
    """Whether `frame` runs a top-level source file outside the standard library."""
    return (
        frame.f_globals.get("__package__") in ("", None)
        and frame.f_code.co_filename.endswith(".py")
        and frame.f_globals.get("__name__") not in sys.stdlib_module_names
    )


def format_error(error: Exception) -> str:
    """Format a `NeurosimError` as its message and its location in the user's script, and any other as a traceback."""
    if not isinstance(error, NeurosimError):
        return "".join(traceback.format_exception(error)).rstrip()
    location = ""
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        if _is_script_frame(frame):
            location = f" ({frame.f_code.co_filename}, line {line_number})"
    return "\n".join([f"error: {error}{location}", *getattr(error, "__notes__", ())])
