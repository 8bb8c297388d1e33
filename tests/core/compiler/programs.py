"""A Hypothesis strategy for the source of a component with a random step.

The generator evaluates each expression on sample values as it goes. That tells it the expression's type and shape, so
nearly every program is valid, and no rule of promotion is written down here.

A variable is *stable* if each assignment gives it the same type, and *mixed* otherwise. Only stable numbers appear in
an expression whose array is kept, since an array's dtype is fixed at compile time. The operations are those that IEEE
754 rounds exactly, so the two modes must agree to the bit.
"""

import textwrap
import warnings

import numpy as np
from hypothesis import strategies as st

DTYPES = ["float64", "float32", "int64", "int32", "int8", "uint8", "uint16", "uint64", "bool"]
LENGTH = 4
LOG_ROWS = 6

_LITERALS = ["0", "1", "2", "3", "-1", "7", "100", "200", "0.5", "0.7", "-1.25", "2.0", "True", "False"]
_ARITHMETIC = ["+", "-", "*", "+", "-", "*", "/", "//", "%"]
_BITWISE = ["&", "|", "^", "<<", ">>"]
_COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
_UNARY = ["(-{})", "(~{})", "abs({})", "np.abs({})", "np.sqrt(abs({}))", "({} ** 2)", "np.logical_not({})"]
_BINARY = ["np.maximum({}, {})", "np.minimum({}, {})", "np.add({}, {})", "np.logical_and({}, {})"]
_SLICES = [("1:", ":-1"), (":-1", "1:"), ("::-1", ":"), (":2", "2:"), ("::2", "1::2"), (":", ":")]


def make_fields():
    """A vector of each dtype, two matrices, scalars of several types, and the logs that programs write to."""
    fields = {
        "float64": np.array([0.7, -1.5, 3.0, 0.1]),
        "float32": np.float32([0.7, 2.5, -0.3, 1.0]),
        "int64": np.array([3, -7, 0, 1000]),
        "int32": np.int32([2, -5, 70000, 1]),
        "int8": np.int8([100, -128, 3, -1]),
        "uint8": np.uint8([200, 100, 1, 255]),
        "uint16": np.uint16([60000, 2, 0, 9]),
        "uint64": np.uint64([2**63 + 5, 3, 0, 2**40]),
        "bool": np.array([True, True, False, True]),
    }
    fields = {f"{name}_vector": vector for name, vector in fields.items()}
    fields["matrix"] = np.arange(LENGTH**2).reshape(LENGTH, LENGTH) / 4 - 1
    fields["integer_matrix"] = np.arange(LENGTH**2, dtype=np.int16).reshape(LENGTH, LENGTH) * 11
    fields |= {"count": 3, "gain": 0.3, "flag": True, "single": np.float32(0.7), "byte": np.uint8(250)}
    return fields | {"float_log": np.zeros((LOG_ROWS, LENGTH)), "integer_log": np.zeros((LOG_ROWS, LENGTH), np.int64)}


def get_signature(value):
    return type(value), np.asarray(value).dtype, np.shape(value)


def get_kind(value):
    return np.asarray(value).dtype.kind


class _Samples:
    """Replaces ``self`` while expressions are evaluated."""

    def __init__(self):
        vars(self).update(make_fields())


class _Generator:
    def __init__(self, draw, samples, calls):
        self.draw, self.calls = draw, calls
        self.namespace = {"np": np, "self": samples, "scale_in_place": lambda array, factor: 0.5}
        self.arrays = [f"self.{name}_vector" for name in self.choose_several(DTYPES, 3)]
        self.scalars = ["self.count", "self.gain", "self.flag", "self.single", "self.byte"]
        self.matrices = ["self.matrix", "self.integer_matrix"]
        self.mixed, self.indices, self.name_count = [], [], 0

    def choose_option(self, options):
        return self.draw(st.sampled_from(options))

    def choose_several(self, options, count):
        return [self.choose_option(options) for _ in range(count)]

    def evaluate_source(self, source):
        """A sample of the expression's value, or None if Python rejects it."""
        try:
            with warnings.catch_warnings(action="ignore"):
                value = eval(source, self.namespace)
        except (TypeError, ValueError, ArithmeticError):
            return None
        return value if get_kind(value) in "biuf" and np.asarray(value).dtype != np.float16 else None

    def keep_valid(self, source, fallback):
        return fallback if self.evaluate_source(source) is None else source

    def make_index(self):
        return self.choose_option(["0", "1", "2", "-1", *self.indices * 3])

    def make_scalar(self, depth, *, mixed=False):
        form = self.choose_option(["leaf", "combination", "combination", "other"] if depth else ["leaf"])
        if form == "leaf":
            element = f"{self.choose_option(self.arrays)}[{self.make_index()}]"
            names = [*self.scalars, *self.indices, *self.mixed * 3 * mixed, *self.calls["scalar"]]
            return self.choose_option(
                [self.choose_option(_LITERALS), element, self.choose_option(names), self.choose_option(names)]
            )
        left, right = (self.make_scalar(depth - 1, mixed=mixed) for _ in range(2))
        if form == "combination":
            return self.combine_operands(left, right)
        vector = self.choose_option(self.arrays)
        forms = [f"float({left})", f"int({left})", f"(not {left})", f"np.{self.choose_option(DTYPES[:2])}({left})"]
        forms += [f"{vector}.max()", f"len({vector})", f"sum({vector})", f"{vector}[{self.make_index()}].item()"]
        if mixed:
            forms += [f"min({left}, {right})", f"max({left}, {right})", f"({left} or {right})"]
            forms += [f"({left} if {self.make_scalar(0)} else {right})", f"({left}, {right})[{self.make_index()} % 2]"]
        return self.keep_valid(self.choose_option(forms), left)

    def combine_operands(self, left, right):
        symbol = self.choose_option([*_ARITHMETIC, self.choose_option(_BITWISE), self.choose_option(_COMPARISONS)])
        forms = [f"({left} {symbol} {right})"] * 5 + [self.choose_option(_UNARY).format(left)]
        source = self.choose_option([*forms, self.choose_option(_BINARY).format(left, right)])
        # A mixed operand may be a float or a bool on another path, and NumPy squares a bool array in int8.
        is_fragile = any(token in source for token in ("~", "&", "|", "^", "<<", ">>", "sqrt"))
        if (is_fragile and "mixed" in source) or ("**" in source and get_kind(self.evaluate_source(left)) == "b"):
            return left
        return self.keep_valid(source, left)

    def make_view(self):
        matrix, index = self.choose_option(self.matrices), self.make_index()
        vector = self.choose_option(self.arrays)
        return self.choose_option([vector] * 6 + [f"{vector}[::-1]", f"{matrix}[{index}]", f"{matrix}[:, {index}]"])

    def make_array(self, depth, *, mixed=False):
        if depth == 0:
            return self.choose_option([self.make_view()] * 5 + self.calls["array"])
        array = self.make_array(self.choose_option([0, depth - 1]), mixed=mixed)
        other = (
            self.make_array(depth - 1, mixed=mixed) if self.draw(st.booleans()) else self.make_scalar(1, mixed=mixed)
        )
        form = self.choose_option(["left"] * 4 + ["right"] * 2 + ["where"])
        if form == "where":
            return self.keep_valid(f"np.where({self.make_view()} > 1, {array}, {other})", array)
        source = self.combine_operands(*((array, other) if form == "left" else (other, array)))
        return source if np.ndim(self.evaluate_source(source)) else array

    def convert_expression(self, source, sample):
        """`source` as the type of `sample`. A float is compared, since its cast to an integer may be undefined."""
        value = self.evaluate_source(source)
        if get_signature(value) == get_signature(sample):
            return source
        if get_kind(value) == "f" and get_kind(sample) != "f":
            source = f"({source} > 1)"
        if isinstance(sample, np.ndarray):
            return f"{source}.astype(np.{sample.dtype})"
        name = f"np.{sample.dtype}" if isinstance(sample, np.generic) else type(sample).__name__
        return f"{name}({source})"

    def narrow_expression(self, source, target):
        """`source` in a form that the array or field `target` can take."""
        ranks = {"b": 0, "i": 1, "u": 1, "f": 2}
        fits = ranks[get_kind(self.evaluate_source(source))] <= ranks[get_kind(self.evaluate_source(target))]
        return (
            source
            if fits and ("mixed" not in source or get_kind(self.evaluate_source(target)) == "f")
            else f"({source} > 1)"
        )

    def define_variable(self, prefix, source, names):
        self.name_count += 1
        name = f"{prefix}_{self.name_count}"
        self.namespace[name] = self.evaluate_source(source)
        names.append(name)
        return [f"{name} = {source}"]

    def make_definition(self):
        form = self.choose_option(["array", "array", "alias", "scalar", "mixed"])
        if form in ("array", "alias"):
            return self.define_variable(
                "array", self.make_array(self.choose_option([1, 2]) * (form == "array")), self.arrays
            )
        return self.define_variable(form, self.make_scalar(1), self.scalars if form == "scalar" else self.mixed)

    def make_rebinding(self):
        name = self.choose_option(
            [name for name in self.arrays + self.scalars + self.mixed if "." not in name] or [None]
        )
        if name is None:
            return self.make_definition()
        if name in self.mixed:
            update = self.keep_valid(f"{name} {self.choose_option('+*')} {self.make_scalar(0)}", name)
            return [f"{name} = {self.choose_option([update, self.make_scalar(2, mixed=True)])}"]
        other = self.make_array(self.choose_option([0, 1])) if name in self.arrays else self.make_scalar(1)
        source = self.choose_option([other, self.combine_operands(name, other), self.combine_operands(name, other)])
        return [f"{name} = {self.convert_expression(source, self.namespace[name])}"]

    def make_update(self):
        target, source = self.make_view(), self.make_array(self.choose_option([0, 1, 2]))
        form = self.choose_option(["in place", "in place", "store", "slices", "element", "field", "matrix", "output"])
        if form == "field":
            target = self.choose_option([name for name in self.scalars if "." in name])
            return [f"{target} = {self.narrow_expression(self.make_scalar(2, mixed=True), target)}"]
        if form == "element":
            return [
                f"{target}[{self.make_index()}] = {self.narrow_expression(self.make_scalar(2, mixed=True), target)}"
            ]
        if form == "store":
            return [f"{target}[:] = {self.narrow_expression(source, target)}"]
        if form == "slices":
            left, right = self.choose_option(_SLICES)
            source = self.choose_option([f"{source}[{right}]", f"{target}[{right}] * True"])
            target = f"{target}[{left}]"
        elif form == "matrix":
            target = self.choose_option(self.matrices)
            source = self.choose_option(
                [source, self.combine_operands(f"{self.choose_option(self.matrices)}.T", source)]
            )
        elif self.draw(st.booleans()):
            source = self.make_scalar(1)
        symbol, ufunc = self.choose_option([("+", "add"), ("-", "subtract"), ("*", "multiply"), ("^", "bitwise_xor")])
        if self.evaluate_source(f"np.{ufunc}({target}, {source}, out={target}.copy())") is None:
            return [f"{target}[...] = {self.narrow_expression(source, target)}"]
        return [f"np.{ufunc}({target}, {source}, out={target})" if form == "output" else f"{target} {symbol}= {source}"]

    def make_log(self, source=None):
        source = source or self.choose_option([self.make_scalar(2, mixed=True), self.make_array(2, mixed=True)])
        is_exact = get_kind(self.evaluate_source(source)) != "f" and "mixed" not in source
        log = "self.integer_log" if is_exact else "self.float_log"
        index = "" if np.ndim(self.evaluate_source(source)) else f", {self.make_index()}"
        return [f"{log}[{self.choose_option(range(LOG_ROWS))}{index}] = {source}"]

    def make_deferred_use(self):
        """An array that is used once, after statements that may change what it was computed from."""
        name = []
        lines = self.define_variable("temporary", self.make_array(self.choose_option([1, 2])), name)
        for _ in range(self.choose_option([1, 2])):
            lines += self.choose_option([self.make_rebinding, self.make_rebinding, self.make_update])()
        source = self.keep_valid(f"{name[0]} + {self.make_view()}", name[0])
        return lines + self.make_log(self.choose_option([name[0], source]))

    def make_swap(self):
        names = [name for name in self.arrays + self.scalars if "." not in name]
        pairs = [
            (first, second)
            for first in names
            for second in names
            if first != second and get_signature(self.namespace[first]) == get_signature(self.namespace[second])
        ]
        pairs += [(first, second) for first in self.mixed for second in self.mixed if first != second]
        return ["{0}, {1} = {1}, {0}".format(*self.choose_option(pairs))] if pairs else self.make_definition()

    def make_nested_block(self, header, depth, *, in_loop):
        """Names that the block defines are not used after it, where they might be unassigned."""
        scopes = self.arrays, self.scalars, self.mixed
        lengths = [len(names) for names in scopes]
        lines = self.make_block(self.choose_option([1, 2, 3]), depth - 1, in_loop=in_loop)
        for names, length in zip(scopes, lengths, strict=True):
            del names[length:]
        return [header, *(f"    {line}" for line in lines)]

    def make_loop(self, depth):
        index = f"index_{depth}"
        self.namespace[index] = 1
        headers = [f"for {index} in range({self.choose_option(['2', '3', 'self.count % 4'])}):", "enumerate"]
        header = self.choose_option(headers[:1] * 2 + headers)
        self.indices.append(index)
        if header == "enumerate":
            vector = self.choose_option(self.arrays)
            self.namespace[f"item_{depth}"] = self.evaluate_source(f"{vector}[0]")
            self.scalars.append(f"item_{depth}")
            lines = self.make_nested_block(f"for {index}, item_{depth} in enumerate({vector}):", depth, in_loop=True)
            self.scalars.pop()
        else:
            lines = self.make_nested_block(header, depth, in_loop=True)
        self.indices.pop()
        return lines

    def make_condition(self):
        return f"{self.make_scalar(1, mixed=True)} {self.choose_option(_COMPARISONS)} {self.make_scalar(0)}"

    def make_statement(self, depth, *, in_loop):
        simple = [self.make_definition, self.make_update, self.make_log, self.make_swap]
        simple += [self.make_rebinding, self.make_deferred_use] * (1 + in_loop)
        form = self.choose_option([*simple, *["loop", "loop", "branch"] * bool(depth), *["exit"] * in_loop])
        if form == "loop":
            return self.make_loop(depth)
        if form == "exit":
            return [f"if {self.make_condition()}:", f"    {self.choose_option(['break', 'continue', 'return'])}"]
        if form == "branch":
            lines = self.make_nested_block(f"if {self.make_condition()}:", depth, in_loop=in_loop)
            return lines + (self.make_nested_block("else:", depth, in_loop=in_loop) if self.draw(st.booleans()) else [])
        return form()

    def make_block(self, statement_count, depth, *, in_loop=False):
        return [line for _ in range(statement_count) for line in self.make_statement(depth, in_loop=in_loop)]


def _format_function(header, lines):
    return header + "\n" + textwrap.indent("\n".join(lines), "    ")


@st.composite
def generate_programs(draw):
    """The source of a module that defines ``Program``, whose constructor takes the result of `make_fields`."""
    samples, no_calls = _Samples(), {"scalar": [], "array": []}

    getter = _Generator(draw, samples, no_calls)
    getter_lines, result = getter.make_update(), getter.make_array(draw(st.integers(0, 1)))
    samples.advanced = getter.evaluate_source(result)
    getter_lines.append(f"return {result}")

    method = _Generator(draw, samples, no_calls)
    method.mixed.append("mixed_argument")
    method.namespace["mixed_argument"] = 1.0
    method_lines, result = method.make_update(), method.make_scalar(1)
    method_result = method.evaluate_source(result)
    samples.update = lambda argument: method_result
    method_lines.append(f"return {result}")

    calls = {"scalar": [], "array": ["self.advanced"]}
    step = _Generator(draw, samples, calls)
    calls["scalar"] += [f"self.update({step.make_scalar(0)})", "scale_in_place(self.float64_vector, self.gain)"]
    lines = [line for _ in range(draw(st.integers(2, 4))) for line in step.make_definition()]
    lines += step.make_block(draw(st.integers(0, 1)), depth=2) + step.make_loop(2) + step.make_block(1, depth=1)
    for name in step.arrays + step.scalars + step.mixed:
        if "." not in name and draw(st.booleans()):
            lines += step.make_log(name)

    members = [
        "\n".join(f"{name}: ns.Unchecked" for name in make_fields()),
        "def __init__(self, fields):\n    for name, value in fields.items():\n        setattr(self, name, value)",
        _format_function("@property\ndef advanced(self):", getter_lines),
        _format_function("def update(self, mixed_argument):", method_lines),
        _format_function("def step(self):", lines),
    ]
    helper = _format_function("def scale_in_place(array, factor):", ["array *= factor", "return factor + 0.25"])
    program = _format_function("class Program(ns.Component):", ["\n\n".join(members)])
    return f"import numpy as np\nimport neurosim as ns\n\n{helper}\n\n{program}\n"
