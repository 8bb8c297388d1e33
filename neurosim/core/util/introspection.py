"""Inspection of functions, classes and bytecode: the names that they reference and the modules that define them."""

import contextlib
import dis
import functools
import itertools
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")


def iter_code_objects(code: CodeType) -> Iterator[CodeType]:
    """The code itself, and that of every function, class and comprehension nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iter_code_objects(constant)


def get_referenced_names(code: CodeType) -> set[str]:
    """The names of the globals and attributes that the code, or any code nested in it, references."""
    return {name for nested in iter_code_objects(code) for name in nested.co_names}


def get_instructions(*codes: CodeType) -> list[dis.Instruction]:
    """The instructions without ``EXTENDED_ARG`` prefixes, so that consecutive operations are adjacent in the list."""
    return [item for code in codes for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]


class NameUsage(NamedTuple):
    """The names in a code object, and in any code nested in it, by their role.

    Attributes
    ----------
    globals
        The global variables that are read.
    escaping_globals
        Those of `globals` that are used in any other way than to read an attribute.
    assigned_globals
        The global variables that are assigned or deleted.
    attributes
        The names of all instructions other than reads of globals.
    foreign_attributes
        Those of `attributes` that may be read from an object other than ``self``.
    """

    globals: frozenset[str]
    escaping_globals: frozenset[str]
    assigned_globals: frozenset[str]
    attributes: frozenset[str]
    foreign_attributes: frozenset[str]


@functools.lru_cache(4096)
def classify_names(code: CodeType) -> NameUsage:
    """An ambiguous name counts as a foreign attribute, which can cause a recompilation but never a stale cache."""
    global_names, escaping_names, assigned_names, attributes, foreign_attributes = (set[str]() for _ in range(5))
    for nested in iter_code_objects(code):
        is_method = nested.co_argcount > 0 and nested.co_varnames[0] == "self"
        instructions = get_instructions(nested)
        previous = instructions[0]
        for current, following in itertools.pairwise(instructions):
            if current.opname in _GLOBAL_LOADS:
                global_names.add(current.argval)
                if following.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                    escaping_names.add(current.argval)
            elif current.opcode in dis.hasname:
                attributes.add(current.argval)
                reads_self = is_method and _pushes_self(previous) and not current.is_jump_target
                if not reads_self and current.opname != "STORE_ATTR":
                    foreign_attributes.add(current.argval)
                if current.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                    assigned_names.add(current.argval)
            # In ``self.x += 1``, a COPY separates the object from its attribute.
            if (current.opname, current.arg) != ("COPY", 1) or current.is_jump_target:
                previous = current
    return NameUsage(*map(frozenset, (global_names, escaping_names, assigned_names, attributes, foreign_attributes)))


def _pushes_self(instruction: dis.Instruction) -> bool:
    """From Python 3.13, one instruction may load two variables."""
    variables = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return ("LOAD_FAST" in instruction.opname or instruction.opname == "LOAD_DEREF") and variables[-1] == "self"


def get_code_signature(code: CodeType) -> tuple[Any, ...]:
    """The attributes other than constants that affect execution. They exclude the name, file and line numbers."""
    signature = code.co_argcount, code.co_kwonlyargcount, code.co_flags & 0xF
    return code.co_code, code.co_names, code.co_varnames, signature, code.co_exceptiontable


def get_closure_variables(function: FunctionType) -> dict[str, Any]:
    """The variables of the function's closure that have been assigned."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def find_mro_index(cls: type, name: str, start: int = 0) -> int | None:
    """The index in ``cls.__mro__``, from `start` on, of the first class that defines the attribute `name`."""
    return next((index for index, base in enumerate(cls.__mro__) if index >= start and name in vars(base)), None)


def get_defining_module(value: Any) -> str:
    """The name of the module that defines a value, or "" if no imported module does.

    ``__module__`` is unreliable after `type`, `exec` or `functools.wraps`. A compiled function has the module of its
    ``py_func``.
    """
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):
        name = value.__globals__.get("__name__", "")
        return name if getattr(sys.modules.get(name), "__dict__", None) is value.__globals__ else ""
    name = getattr(value, "__module__", None) or type(value).__module__
    if isinstance(value, type):
        return name if getattr(sys.modules.get(name), value.__name__, None) is value else ""
    function = getattr(value, "__dict__", {}).get("py_func")
    return name if function is None else get_defining_module(function)


def is_built_in_module(module_name: str) -> bool:
    """Whether the module is one of neurosim's own. The scenarios count as user code."""
    return module_name.startswith("neurosim.") and not module_name.startswith("neurosim.scenarios")
