"""The commands of ``neurosim debug``."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from neurosim.core.graph.flat_graph import is_numeric
from neurosim.core.io.checkpoint import load
from neurosim.core.model.annotations import Role
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.util.errors import BadValueError, UnknownNameError
from neurosim.core.util.validation import validate_int
from neurosim.debug.controller import ExecutionController
from neurosim.debug.inspection.attribute_paths import list_child_names
from neurosim.debug.inspection.formatting import format_first_items, format_values
from neurosim.debug.terminal.shell import Shell

_MAX_LISTED_STAGES, _MAX_LISTED_CONNECTIONS = 20, 4


class Prompt(Shell):
    aliases: ClassVar[dict[str, str]] = {
        **{name[0]: name for name in ("step", "next", "continue", "break", "print", "list", "where", "quit", "help")},
        "cont": "continue",
        "cl": "clear",
        "jump": "goto",
        "bt": "where",
        "exit": "quit",
        "?": "help",
    }
    repeatable_commands = ("step", "next", "continue", "back")

    def __init__(self, debugger: ExecutionController) -> None:
        super().__init__(debugger)
        self._displays: list[Callable[[], Any]] = []

    def _parse_int(self, argument: str, default: int | None = None, name: str = "the number") -> int:
        if not argument and default is None:
            raise BadValueError(f"{name} is required")
        return validate_int(name, self.scope.evaluate_expression(argument) if argument else default)

    def do_step(self, argument: str) -> None:
        """step [N]
        Run one component, and show what it changed.
        """
        for _ in range(self._parse_int(argument, 1)):
            print(f"ran {self.debugger.step_stage()}")
            print("  " + repr(self.debugger.changes).replace("\n", "\n  "))
        self.do_where("")

    def do_next(self, argument: str) -> None:
        """next [N]
        Run to the end of this tick, or for N ticks.
        """
        self.debugger.step(self._parse_int(argument, 1))
        self.do_where("")

    def do_continue(self, argument: str) -> None:
        """continue [N]
        Run until a breakpoint, or for at most N ticks. Ctrl-C stops it too.
        """
        stop = self.debugger.run(self._parse_int(argument) if argument else None)
        if stop.breakpoints:
            print(stop)
        self.do_where("")

    def do_into(self, argument: str) -> None:
        """into [COMPONENT[.backward|.learn]]
        Step through a component's code under pdb; pdb's continue returns here.
        """
        self.debugger.step_into(argument.strip("`") or None)
        self.do_where("")

    def do_back(self, argument: str) -> None:
        """back [N]
        Undo one tick, or N.
        """
        self.debugger.back(self._parse_int(argument, 1))
        self.do_where("")

    def do_goto(self, argument: str) -> None:
        """goto TICK [before COMPONENT]
        Go to any tick, past or future.
        """
        tick, _, stage = argument.partition(" before ")
        self.debugger.goto(self._parse_int(tick, name="the tick"), stage.strip("` ") or None)
        self.do_where("")

    def do_break(self, argument: str) -> None:
        """break [TICK | COMPONENT [if CONDITION] | if CONDITION]
        Stop at a tick, before a component, or when a condition holds. With no argument, list the breakpoints.
        COMPONENT may end in .backward or .learn. A condition runs in Python; watch is much faster.
        """
        location, _, text = (item.strip() for item in f" {argument}".partition(" if "))
        if condition := self.scope.compile_source(text) if text else None:
            bool(condition())  # Report an invalid condition now, not during the run.
        if not argument:
            print("\n".join(map(repr, self.debugger.breakpoints)) or "There are no breakpoints.")
        elif condition and not location:
            print(f"Breakpoint {self.debugger.break_when(condition)}")
        else:
            is_tick = re.fullmatch(r"\d[\d_]*(e\d+)?", location)
            where = self._parse_int(location) if is_tick else location.strip("`")
            print(f"Breakpoint {self.debugger.break_at(where, when=condition)}")

    def do_watch(self, argument: str) -> None:
        """watch EXPRESSION [settles [TOLERANCE [TICKS]] | nonfinite]
        Stop when a value changes or settles, or a comparison becomes true, at compiled speed.
        Examples: watch a.x; watch abs(a.x) > 0.9; watch norm(w.weights) > 3; watch a.x settles 1e-6 10
        """
        if not (match := re.fullmatch(r"(.+?)(?:\s+(settles|nonfinite)(?:\s+(\S+))?(?:\s+(\S+))?)?", argument)):
            raise BadValueError("watch requires an expression; 'help watch' has examples")
        text, mode, tolerance, tick_count = match.groups()
        options: dict[str, Any] = {"non_finite": mode == "nonfinite"}
        if mode == "settles":
            options["settled"] = self.scope.evaluate_expression(tolerance or "0")
            options["patience"] = self._parse_int(tick_count or "", 1)
        derived = self.scope.parse_derived_value(text)
        if derived.paths == (text.strip("`"),):
            point = self.debugger.watch(derived.paths[0], **options)
        elif not mode and derived.compute_value(self.debugger.sim.engine.graph).dtype == bool:
            point = self.debugger.watch(derived.paths, of=derived.function, above=0)
        else:
            point = self.debugger.watch(derived.paths, of=derived.function, **options)
        print(f"Breakpoint {point}")

    def do_clear(self, argument: str) -> None:
        """clear [NUMBER]
        Remove a breakpoint or watch, or all.
        """
        self.debugger.clear(self._parse_int(argument) if argument else None)

    def do_print(self, argument: str) -> None:
        """print EXPRESSION
        Show a value, or all the fields of a component.
        """
        value = self.scope.evaluate_expression(argument or "sim.network")
        print(value if isinstance(value, np.ndarray | np.generic) else repr(value))
        for name in list_child_names(value) if isinstance(value, Component) else ():
            if name in get_raw_fields(value):
                field, role = get_raw_fields(value)[name], type(value).__schema__.roles.get(name)
                text = format_values(field) if type(field) is np.ndarray else " ".join(f"{field!r:.90}".split())
                type_text = f"{field.dtype}{list(field.shape) or ''}" if is_numeric(field) else ""
                print(f"  {name:<14} {role.value if role else '':<9} {type_text:<16} {text}")

    def do_display(self, argument: str) -> None:
        """display [EXPRESSION]
        Show a value at every stop. With no argument, remove all such displays.
        """
        if argument:
            print(f"  {argument} = {format_values((expression := self.scope.compile_source(argument))())}")
        self._displays = [*self._displays, expression] if argument else []

    def do_changes(self, _: str) -> None:
        """changes
        Show what the last step, run or jump changed.
        """
        print(self.debugger.changes)

    def do_why(self, argument: str) -> None:
        """why INPUT[INDEX]
        Show the connections and source values that produced an input, or one element of it.
        """
        if not (match := re.fullmatch(r"`?(.+?)`?(?:\[([-\d, ]+)\])?", argument)):
            raise BadValueError("why requires the path of an input, as in: why a.u[0]")
        path, index = match.groups()
        print(self.debugger.explain(path, self.scope.evaluate_expression(index) if index else None))

    def do_where(self, _: str) -> None:
        """where
        Show the tick, and what runs next.
        """
        print(f"> tick {self.debugger.tick}, before {self.debugger.next_stage}")
        for expression in self._displays:
            print(f"  {expression.__name__} = {format_values(expression())}")

    def do_list(self, _: str) -> None:
        """list
        Show the remaining stages of this tick, with the connections that each component reads.
        """
        pending, plan = self.debugger.pending, self.debugger.sim.schedule
        for i, stage in enumerate(pending[:_MAX_LISTED_STAGES]):
            member = plan.graph.members.get(stage.node)
            print(f"{'->' if i == 0 else '  '} {stage}" + (f"  {member.component!r}" if member else ""))
            connections = [c for path in plan.get_input_paths(stage) for c in plan.graph.incoming.get(path, ())]
            for line in format_first_items(connections, _MAX_LISTED_CONNECTIONS, remainder="..."):
                print(f"       {line}")
        if len(pending) > _MAX_LISTED_STAGES:
            print(f"   and {len(pending) - _MAX_LISTED_STAGES} more")

    def do_feed(self, argument: str) -> None:
        """feed [PORT = ROWS; ...]
        Feed an input or clamp an output, with one row per tick. With no argument, cancel the remaining rows.
        Example: feed a.u = np.sin(np.arange(100) / 5)
        """
        signals: dict[Role, dict[str, Any]] = {Role.INPUT: {}, Role.OUTPUT: {}}
        for assignment in filter(str.strip, argument.split(";")):
            path, equals, rows = (item.strip() for item in assignment.partition("="))
            if not equals:
                raise BadValueError(f"expected PORT = ROWS, as in: feed a.u = ROWS, not {assignment.strip()!r}")
            try:
                self.debugger.sim.network.port(path := path.strip("`"), role := Role.OUTPUT)
            except UnknownNameError:
                role = Role.INPUT
            signals[role][path] = self.scope.evaluate_expression(rows)
        self.debugger.feed(signals[Role.INPUT], signals[Role.OUTPUT])

    def do_define(self, argument: str) -> None:
        """define NAME = EXPRESSION
        Name a function of fields, to print, watch and see on the replay page.
        """
        name, equals, text = argument.partition("=")
        if not equals:
            raise BadValueError(f"expected NAME = EXPRESSION, as in: define size = norm(a.x), not {argument!r}")
        derived = self.scope.parse_derived_value(text)
        self.debugger.define(name.strip(), derived.function, *derived.paths)

    def do_replay(self, argument: str) -> None:
        """replay [FILE.html]
        Write the history as a page to play in a browser.
        """
        print(f"Wrote {self.debugger.export(argument or 'replay.html')}")

    def do_diverge(self, argument: str) -> None:
        """diverge CHECKPOINT [TICK]
        Find where this run and a saved one first differ, running both as far as needed.
        """
        path, tick = re.fullmatch(r"(.*?)(?:\s+(\d+))?", argument).groups()  # type: ignore[union-attr]
        if not path:
            raise BadValueError("diverge requires the path of a checkpoint, as written by 'save'")
        stop = int(tick) if tick else self.debugger.span[1]
        print(self.debugger.diverge(load(path), stop) or f"The runs agree up to tick {stop}.")
        self.do_where("")

    def do_save(self, argument: str) -> None:
        """save FILE.npz
        Write a checkpoint of the current state, which neurosim debug can open.
        """
        if not argument:
            raise BadValueError("save requires a path, as in: save run.npz")
        self.debugger.sim.save(argument)
        print(f"Wrote {argument}")

    def do_quit(self, _: str) -> bool:
        """quit
        Exit the prompt.
        """
        return True
