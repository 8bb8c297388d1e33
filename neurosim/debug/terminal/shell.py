"""The command loop of the terminal prompt: input, line history, completion, help and one-line error reports."""

from __future__ import annotations

import cmd
import contextlib
import inspect
import re
import shutil
import sys
import textwrap
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import platformdirs

from neurosim.core.util.errors import NeurosimError, UnknownNameError, suggest_name
from neurosim.debug.controller import ExecutionController
from neurosim.debug.terminal.expressions import Scope

_MAX_HISTORY_LINES = 1000
_HELP_FOOTER = (
    "Any other line is Python, with paths as names: a.x.mean(), a.rate = 0.2, `my cell.x`, `*.x`. "
    "An empty line repeats a step. 'help COMMAND' shows its arguments."
)


class Shell(cmd.Cmd):
    """The first line of each command's docstring is its usage, and the second its summary.

    Attributes
    ----------
    aliases
        The command that each abbreviation stands for.
    repeatable_commands
        The commands that an empty line repeats.
    has_failed
        Whether any command has raised an error.
    """

    aliases: ClassVar[dict[str, str]] = {}
    repeatable_commands: ClassVar[tuple[str, ...]] = ()

    def __init__(self, debugger: ExecutionController) -> None:
        super().__init__()
        self.debugger = debugger
        self.scope = Scope(debugger)
        self.has_failed = False
        self._repeatable_line = ""

    @property
    def commands(self) -> list[str]:
        methods = (name for cls in type(self).__mro__ for name in vars(cls) if name.startswith("do_"))
        return list(dict.fromkeys(name.removeprefix("do_") for name in methods))

    def run_interactively(self) -> None:
        self.use_rawinput = sys.stdin.isatty()
        with self._persist_line_history():
            while True:
                try:
                    self.postcmd(False, "")
                    return self.cmdloop()
                except KeyboardInterrupt:
                    print()

    @contextlib.contextmanager
    def _persist_line_history(self) -> Iterator[None]:
        try:
            import readline
        except ImportError:  # Windows has no readline.
            self.use_rawinput = False
        if not self.use_rawinput:
            yield
            return
        history_path = platformdirs.user_state_path("neurosim") / "debug-history"
        delimiters = readline.get_completer_delims()
        readline.set_history_length(_MAX_HISTORY_LINES)
        with contextlib.suppress(OSError):
            readline.read_history_file(history_path)
        try:
            yield
        finally:
            readline.set_completer_delims(delimiters)
            with contextlib.suppress(OSError):
                history_path.parent.mkdir(parents=True, exist_ok=True)
                readline.write_history_file(history_path)

    def postcmd(self, stop: bool, line: str) -> bool:
        self.prompt = f"(tick {self.debugger.tick}) "
        return stop

    def precmd(self, line: str) -> str:
        if not self.use_rawinput:  # Echo piped input, so that the output looks like that of typed input.
            print("" if line == "EOF" else line)
        return line

    def onecmd(self, line: str) -> bool:
        if line == "EOF":
            print(end="\n" * self.use_rawinput)
            return True
        try:
            with np.printoptions(precision=5, threshold=200, linewidth=shutil.get_terminal_size().columns - 1):
                return bool(self._dispatch_line(line.strip() or self._repeatable_line))
        except KeyboardInterrupt:
            print(f"\nInterrupted at tick {self.debugger.tick}.")
        except Exception as error:
            self.has_failed = True
            text = f"{error.msg}" if isinstance(error, SyntaxError) else str(error)
            type_prefix = "" if isinstance(error, NeurosimError) else f"{type(error).__name__}: "
            print("\n    ".join([f"*** {type_prefix}{text}", *getattr(error, "__notes__", ())]))
        return False

    def _dispatch_line(self, line: str) -> Any:
        word, argument = [*line.split(maxsplit=1), "", ""][:2]
        name = self.aliases.get(word, word)
        self._repeatable_line = line if name in self.repeatable_commands else ""
        if name in self.commands and not re.match(r"[-+*/]?=", argument):
            return getattr(self, f"do_{name}")(argument)
        is_known_name = word in self.scope.list_root_names() or word in self.scope.variables or word == "tick"
        try:
            return line and self.scope.compile_source(line.removeprefix("!"), "single")()
        except (SyntaxError, UnknownNameError):
            if is_known_name or not word.isidentifier() or "=" in argument.split(" ")[0]:
                raise
        hint = suggest_name(word, [*self.commands, *self.scope.list_root_names()])
        hint = hint if hint.startswith("Did") else "'help' lists the commands."
        raise UnknownNameError(f"there is no command or component {word!r}. {hint}")

    def completenames(self, text: str, *_: Any) -> list[str]:
        return [f"{name} " for name in self.commands if name.startswith(text)] + self.scope.list_completions(text)

    def completedefault(self, text: str, *_: Any) -> list[str]:
        return self.scope.list_completions(text)

    def complete_help(self, text: str, *_: Any) -> list[str]:
        return [name for name in self.commands if name.startswith(text)]

    def do_help(self, argument: str) -> None:
        """help [COMMAND]
        List the commands, or describe one.
        """
        name = self.aliases.get(argument, argument)
        if name and name not in self.commands:
            raise UnknownNameError(f"there is no command {name!r}. {suggest_name(name, self.commands)}")
        if name:
            print(inspect.getdoc(getattr(self, f"do_{name}")))
            return
        width = shutil.get_terminal_size().columns - 1
        for name in self.commands:
            summary = str(inspect.getdoc(getattr(self, f"do_{name}"))).splitlines()[1]
            alias_suffix = next((f", {alias}" for alias, command in self.aliases.items() if command == name), "")
            print(textwrap.fill(f"  {name + alias_suffix:<14}{summary}", width, subsequent_indent=" " * 16))
        print(textwrap.fill(_HELP_FOOTER, width))
