"""Names that end up in C. A function's is checked, and a parameter's is made safe."""

from __future__ import annotations

import ctypes
import re
import sys
from collections.abc import Container
from typing import Final

from tecc.errors import BuildError
from tecc.ir.names import Names
from tecc.runtime.signature import Signature

_KEYWORDS: Final = frozenset(
    """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    decltype default delete do double dynamic_cast else enum explicit export extern false float for
    friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or
    or_eq private protected public register reinterpret_cast requires restrict return short signed
    sizeof static static_assert static_cast struct switch template this thread_local throw true try
    typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while
    xor xor_eq
    """.split()  # noqa: SIM905
)
# What compilers and the standard headers define, but the C library's symbols do not show.
_PREDEFINED: Final = re.compile(
    r"""
    _.* | (tecc|TECC|DLPACK|pthread|va)_.* | k?DL[A-Z]\w+ | NULL | EOF | FILE | NAN | INFINITY | I
    | (u?int\w+|char\d+|s?size|ptrdiff|wchar|max_align|nullptr|float|double|time|l*div|off|pid)_t
    | (U?INT\w*|SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC|RAND|FLT|DBL|U?L?LONG)_(MIN|MAX|WIDTH|C) | M_PI
    | main | std | linux | unix | errno | stdin | stdout | stderr | complex | imaginary | noreturn
    | assert | offsetof | unreachable | alloca | atexit | at_quick_exit | signbit | fpclassify
    | is(finite|normal|unordered|greater|greaterequal|less|lessequal|lessgreater)
    """,
    re.VERBOSE,
)


def check_function_name(name: str, calls: Container[str]) -> None:
    """`calls` are the C functions that the module calls."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        reason = "it is not an identifier"
    elif name in _KEYWORDS:
        reason = "it is a keyword of C or C++"
    elif _PREDEFINED.fullmatch(name):
        reason = "C, DLPack or tecc reserves it"
    elif name in calls or _is_in_c_library(name):
        reason = "it would replace the C function or variable of that name"
    else:
        return
    remedy = f'build it with another name, such as name="my_{name.strip("_")}_kernel"'
    raise BuildError(f"{name!r} cannot name a function in C: {reason}", remedy)


def _is_in_c_library(name: str) -> bool:
    """A look-up in libm also searches libc, which it depends on."""
    try:
        ctypes.CDLL("libm.so.6" if sys.platform == "linux" else None)[name]
    except AttributeError:
        return False
    return True


def parameter_names(signature: Signature) -> list[str]:
    names = Names(lambda x: f"the_{x}_arg" if x in _KEYWORDS or _PREDEFINED.fullmatch(x) else x)
    return [names.fresh(param.name) for param in signature.params]
