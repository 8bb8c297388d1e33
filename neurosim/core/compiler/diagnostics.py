"""Reduces numba's nested errors to one line of the user's code and one reason, in the user's terms."""

import linecache
import re
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from numba.core import errors, ir, utils

from neurosim.core.util.errors import CompileError, NeurosimError

# numba flattens an inner function's error into the text of its caller's, so the diagnostic is encoded in the text.
_DIAGNOSTIC = re.compile(r"⟦(?P<file>.*?)⋄(?P<line>\d+)⋄(?P<reason>.*?)⟧")
_BOILERPLATE = re.compile(r"Failed in nopython|During:|Pass |File \"|Internal error at|Enable logging")
_UNSUPPORTED = "is not supported in compiled code"
#: The syntax that each bytecode instruction, or family of them, comes from.
_SYNTAX = {
    "IMPORT": "import inside a function",
    "MATCH": "a match statement with patterns",
    "STORE_GLOBAL": "assignment to a global",
    "DELETE": "this del statement",
    "LOAD_BUILD_CLASS": "a class definition",
    "UNPACK_EX": "starred assignment",
    "SET_ADD": "a set comprehension",
    "DICT_MERGE": "a call with **",
    "CALL_FUNCTION_EX": "a call with **",
    "LIST_EXTEND": "unpacking with * in a list",
}
#: The first pattern that matches gives the reason.
_TRANSLATIONS = {
    r"raised a specific error:\s*TypingError: ([^\n]*(?:read-only;|in place;|spread takes|rng\.\w+:)[^\n]*)": r"\1",
    r"No implementation of function .*?found for signature:\s*>>> ([^\n]*)": rf"\1 {_UNSUPPORTED}",
    r"Untyped global name '(\w+)': Cannot determine Numba type of <class '(?:builtin_function_or_method|type)'>": (
        rf"\1 {_UNSUPPORTED}"
    ),
    r"Untyped global name '(\w+)': Cannot determine Numba type of <class '([\w.]+)'>": (
        r"compiled code can't use \1, a \2"
    ),
    r"Untyped global name '(\w+)': [^\n]*": rf"\1 {_UNSUPPORTED}",
    r"Use of unsupported NumPy function 'numpy\.([\w.]+)'": rf"np.\1 {_UNSUPPORTED}",
    r"Unknown attribute '(\w+)' of type Module\(<module '([\w.]+)'": rf"\2.\1 {_UNSUPPORTED}",
    r"Unknown attribute '(\w+)' of type ([^\n]*)": rf".\1 of \2 {_UNSUPPORTED}",
    r"Type of variable '\$\S+' cannot be determined, operation: [^\n]*\$": (
        "numba lost a value here; if this is := in a nested function, assign on a line of its own"
    ),
    r"Cannot unify ([^\n]*) for '([a-zA-Z_]\w*)[^\n]*": r"the variable \2 must have one type, but has \1",
    r"Cannot unify ([^\n]*) for '[^\n]*": r"this expression must have one type, but has \1",
    r"Can't unify return type from the following types: ([^\n]*)": r"a function must return one type, not \1",
    r"Cannot infer the type of variable '(\w*)[^\n]*": r"the type of the items of the empty container \1 is unknown",
    r"Invalid use of getiter with parameters \(([^\n]*)\)": rf"iteration over \1 {_UNSUPPORTED}",
    r"Invalid use of BoundFunction\(\(?(?:<class [^>]*>, ')?(?:\w+\.)?(\w+)[^\n]* with parameters (\([^\n]*)": (
        rf".\1\2 {_UNSUPPORTED}"
    ),
    r"Invalid use of ([^\n]*) with parameters \(([^\n]*)\)": r"\1 can't be called with (\2)",
    r"Cannot resolve setattr: \(([^\n]*)\)\.(\w+) =": rf"assignment to .\2 of \1 {_UNSUPPORTED}",
    r"format spec in f-strings": f"a format specification in an f-string {_UNSUPPORTED}",
    r"yield in a closure": f"a generator expression {_UNSUPPORTED}; use a list comprehension",
    r"[Cc]ontext ?manager|with-context|with-lifting": f"this with statement {_UNSUPPORTED}",
}
#: From numba's names of types to Python's.
_TYPE_NAMES = {
    r"_[0-9a-f]{32}|<iv=[^>]*>|reflected |readonly |unaligned |\b(?:python|numpy)_(?=[a-z]+\d*\b)": "",
    r"array\((\w+), (\d+)d, [CFA]\)": r"\2-D \1 array",
    r"Literal\[str\]\(([^)]*)\)": r"'\1'",
    r"Literal\[\w+\]\(([^)]*)\)": r"\1",
    r"UniTuple\(([^()]*) x (\d+)\)": r"tuple of \2 \1",
    r"\b(?:LiteralList|Tuple|DictType|OptionalType)\b": lambda match: re.sub("Literal|Type", "", match[0]).lower(),
    r"\b(?:class|dtype)\((\w+)\)": r"np.\1",
    r"Function\(<(?:built-in function|function|ufunc|class) '?([\w.]+)[^>]*>\)": r"\1",
    r"slice<[a-z:]*>": "slice",
    r"\bunicode_type\b": "str",
    r"\bnone\b": "None",
}
_SYMBOLS = {function.__name__: symbol for function, symbol in utils.OPERATORS_TO_BUILTINS.items()} | {"matmul": "@"}


def describe_unsupported(name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> str:
    """The reason for an operation with a qualified `name` that has no implementation for these types."""
    prefix, _, function = name.partition(".")
    arguments = [*map(str, args), *(f"{key}={value}" for key, value in keywords.items())]
    if name in ("operator.getitem", "operator.setitem"):
        operation = f"indexing of {arguments[0]} with {arguments[1]}"
        operation = " to ".join([f"assignment of {value}" for value in arguments[2:]] + [operation])
    elif prefix == "operator" and function in _SYMBOLS:
        operation = f"the operator {_SYMBOLS[function]} on {' and '.join(arguments)}"
    elif prefix in ("ndarray", "ufunc"):
        operation = f".{function}({', '.join(arguments[1:])}) of {arguments[0]}"
    else:
        operation = f"{name}({', '.join(arguments)})"
    return f"{operation} {_UNSUPPORTED}"


def _translate_message(error: Exception) -> str:
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    if match := re.search(r"unsupported opcode \((\w+)\)|(CALL_FUNCTION_EX|LIST_EXTEND)", text):
        opcode = match[1] or match[2]
        return f"{next((v for key, v in _SYNTAX.items() if opcode.startswith(key)), 'this syntax')} {_UNSUPPORTED}"
    for pattern, template in _TRANSLATIONS.items():
        if match := re.search(pattern, text, re.DOTALL):
            return match.expand(template)
    is_explanation = isinstance(error, errors.NumbaError | errors.UnsupportedBytecodeError | NeurosimError)
    if not is_explanation or isinstance(error, errors.LoweringError | errors.InternalError):
        return f"this statement {_UNSUPPORTED} for the types of its operands"  # The text is about numba's internals.
    lines = (line.strip() for line in text.splitlines())
    return next((line for line in lines if line and not _BOILERPLATE.match(line)), f"this statement {_UNSUPPORTED}")


def _get_reason(error: Exception) -> str:
    reason = _translate_message(error)
    for pattern, replacement in _TYPE_NAMES.items():
        reason = re.sub(pattern, replacement, reason)  # type: ignore[call-overload]
    return reason[:300]


def _find_line(error: Exception, function: Any) -> int:
    """The line from the error's location or text, or else that of the statement that numba was compiling."""
    code = function.__code__
    locations = [getattr(error, "loc", None)]
    quoted_lines = re.findall(rf"{re.escape(code.co_filename)}(?: \(|\", line )(\d+)\b", str(error))
    locations += [ir.Loc(code.co_filename, int(line)) for line in quoted_lines]
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        locations += [getattr(frame.f_locals.get(name), "loc", None) for name in ("constraint", "inst", "statement")]
    lines = (loc.line for loc in locations if isinstance(loc, ir.Loc) and loc.filename == code.co_filename)
    return int(next(lines, code.co_firstlineno))


def has_diagnostic(error: Exception) -> bool:
    return bool(_DIAGNOSTIC.search(str(error)))


def locate_error(error: Exception, function: Any) -> errors.TypingError:
    """The same error, annotated with the innermost line that caused it."""
    if match := _DIAGNOSTIC.search(str(error)):
        return errors.TypingError(match[0])
    return errors.TypingError(f"⟦{function.__code__.co_filename}⋄{_find_line(error, function)}⋄{_get_reason(error)}⟧")


def make_compile_error(error: Exception, label: str, hint: str) -> CompileError:
    match = _DIAGNOSTIC.search(str(error))
    lines = [f"{label} can't be compiled: {match['reason'] if match else _get_reason(error)}"]
    if match:
        lines.append(f'  File "{match["file"]}", line {match["line"]}')
        lines.append(f"    {linecache.getline(match['file'], int(match['line'])).strip()}")
    lines.append(f"Change that, or {hint}")
    return CompileError("\n".join(lines))
