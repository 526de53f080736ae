"""Random scalar expressions whose results do not depend on rounding or on the order of a sum."""

import math
from typing import NamedTuple

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
EXACT_UP_TO = {"float16": 1 << 11, "bfloat16": 1 << 8, "float32": 1 << 24, "float64": 1 << 53}
DTYPES = {**dict.fromkeys([*INTEGERS, *EXACT_UP_TO, "bool"], 1), "int32": 4, "float32": 6}


class Value(NamedTuple):
    text: str
    dtype: str
    bound: float = math.inf
    """For a float, finite only if it is a whole number of at most this magnitude."""


def bounded(text, dtype, bound):
    return Value(text, dtype, bound if bound <= EXACT_UP_TO.get(dtype, 0) else math.inf)


def cast(x, dtype):
    if x.dtype == dtype:
        return x
    return bounded(f'{x.text}.astype("{dtype}")', dtype, 1 if x.dtype == "bool" else x.bound)


def tamed(x, limit):
    """Return `x`, or something made from it, that is a whole number of at most `limit`."""
    if x.dtype not in EXACT_UP_TO or x.bound <= limit:
        return x
    return Value(f'({x.text}.astype("int32") % 3 - 1).astype("{x.dtype}")', x.dtype, 1)


class Values:
    """`leaf(dtype)` gives a read or a variable, and `position()` an index expression."""

    def __init__(self, script, leaf, position):
        self.script, self.leaf, self.position = script, leaf, position
        self.pick, self.chance = script.pick, script.chance

    def value(self, dtype, depth):
        if depth <= 0:
            return cast(self.leaf(dtype), dtype)
        if self.chance(0.12):
            a, b = self.value(dtype, depth - 1), self.operand(dtype, depth - 1)
            text = f"tecc.if_then_else({self.condition(depth - 1)}, {a.text}, {b.text})"
            return Value(text, dtype, max(a.bound, b.bound))
        if self.chance(0.1):
            return cast(self.value(self.pick(DTYPES), depth - 1), dtype)
        if dtype == "bool":
            return Value(self.condition(depth), dtype)
        a, b = self.value(dtype, depth - 1), self.operand(dtype, depth - 1)
        return self.on_floats(a, b) if dtype in EXACT_UP_TO else self.on_integers(a, b)

    def operand(self, dtype, depth):
        if self.chance(0.25):
            return self.constant(dtype)
        if self.chance(0.15):
            return cast(Value(f"({self.position()})", "index"), dtype)
        return self.value(dtype, self.script.rng.randint(0, depth))

    def constant(self, dtype):
        if dtype == "bool":
            return Value(f"tecc.const({self.chance(0.5)})", dtype)
        if self.chance(0.1):
            return Value(f'tecc.{self.pick(["min", "max"])}_value("{dtype}")', dtype)
        number = self.pick([0, 1, 2, 3, 4, 7, 33] + ([] if dtype[0] == "u" else [-1, -2, -5]))
        return bounded(f'tecc.const({number}, "{dtype}")', dtype, abs(number))

    def condition(self, depth):
        if depth > 0 and self.chance(0.3):
            forms = ["tecc.all({}, {})", "tecc.any({}, {})", "({} ^ {})", "({} & (~{}))"]
            return self.pick(forms).format(self.condition(depth - 1), self.condition(depth - 1))
        relation = self.pick(["<", "<=", ">", ">=", "==", "!="])
        if self.chance(0.5):
            other = self.position() if self.chance(0.4) else self.pick([0, 1, 2, 3, 5, 9])
            return f"({self.position()} {relation} {other})"
        dtype = self.pick(DTYPES)
        return f"({self.value(dtype, depth - 1).text} {relation} {self.operand(dtype, 0).text})"

    def on_integers(self, a, b):
        form = self.pick(
            [
                f"({{}} {op} {{}})"
                for op in ("+", "+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>")
            ]
            + [f"tecc.{name}({{}}, {{}})" for name in ("min", "max", "truncdiv", "truncmod")]
            + ["(-{})", "(~{})", "tecc.abs({})", "tecc.popcount({})", "tecc.clz({})"]
        )
        return Value(form.format(a.text, b.text), a.dtype)

    def on_floats(self, a, b):
        x, y, dtype = a.text, b.text, a.dtype
        match self.pick(["+", "+", "-", "*", "*", "min", "max", "unary", "/"]):
            case "+" | "-" as op:
                return bounded(f"({x} {op} {y})", dtype, a.bound + b.bound)
            case "*":
                product = bounded(f"({x} * {y})", dtype, max(a.bound, 1) * max(b.bound, 1))
                # A product that rounds must not fuse with an addition.
                is_exact = product.bound < math.inf
                return product if is_exact else Value(f"tecc.abs({x} * {y})", dtype)
            case "/":
                return Value(f'({x} / tecc.const(4, "{dtype}"))', dtype)
            case "unary":
                name = self.pick(
                    ["-", "abs", "tecc.floor", "tecc.ceil", "tecc.round", "tecc.trunc"]
                )
                return Value(f"({name}({x}))", dtype, a.bound)
            case name:
                return Value(f"tecc.{name}({x}, {y})", dtype, max(a.bound, b.bound))
