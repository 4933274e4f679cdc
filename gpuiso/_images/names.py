"""The C++ names of kernels and variables, and the types that those names hold."""

from __future__ import annotations

import ctypes
import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping

from gpuiso._base.cpp_types import outline, parse_type, spelling, split_list
from gpuiso._base.params import Entry

_MOST_SHOWN = 40
_REMEMBERED = 8192  # Each lookup compares every name of its image.
_LONGEST_NAME = 1 << 28
# C++ code names what is in these without naming them.
_UNNAMED_SCOPES = r"\(anonymous namespace\)::|\b_INTERNAL_\w+::|\b__nv_static_\d+_\w*?_(?=_Z)"
_TYPE_WORDS = r"(?:const|unsigned|char|short|int|long|float|double|bool)\b"


@functools.cache
def _demangler() -> tuple[Callable[..., int | None], Callable[[int], None]]:
    library = ctypes.CDLL("libstdc++.so.6")  # numpy has loaded it.
    demangle, free = library["__cxa_demangle"], ctypes.CDLL(None).free
    demangle.argtypes, demangle.restype = [ctypes.c_char_p, *[ctypes.c_void_p] * 3], ctypes.c_void_p
    free.argtypes, free.restype = [ctypes.c_void_p], None
    return demangle, free


@functools.lru_cache(_REMEMBERED)
def demangle(name: str) -> str:
    """Give the C++ declaration that a name stands for, or the name itself if there is none."""
    mangled = re.sub(_UNNAMED_SCOPES, "", name)
    # Parts that refer to each other can make a short name stand for gigabytes of text.
    repeats = Counter(re.findall(r"S[0-9A-Z]{0,2}_", mangled)).values()
    if not mangled.startswith("_Z") or len(name) * math.prod(repeats) > _LONGEST_NAME:
        return name
    library_demangle, free = _demangler()
    if not (result := library_demangle(mangled.encode(), None, None, None)):
        return name
    try:
        text = ctypes.string_at(result).decode(errors="replace")
    finally:
        free(result)
    return re.sub(_UNNAMED_SCOPES, "", text)


def split_declaration(text: str) -> tuple[str, list[str] | None]:
    """Give the name without a return type, and the parameters if they are listed."""
    text = text.strip()
    outer = outline(text)
    if not outer.endswith(")") or (start := outer.rfind("(")) <= 0:
        return text, None
    return text[:start].removeprefix("void ").strip(), split_list(text[start + 1 : -1])


def describe(name: str, entry: Entry) -> Entry:
    """Add what a kernel's mangled name says."""
    cpp_name, params = split_declaration(demangle(name))
    types = None if params is None else tuple(map(parse_type, params))
    return entry._replace(cpp_name=cpp_name, cpp_types=types)


def shown(name: str) -> str:
    """Give a kernel's or a variable's name as messages have it."""
    cpp_name, params = split_declaration(demangle(name))
    return cpp_name if params is None else f"{cpp_name}({', '.join(map(spelling, params))})"


@functools.lru_cache(_REMEMBERED)
def _spelled(declaration: str) -> tuple[str, list[str] | None]:
    name, params = split_declaration(declaration)
    return spelling(name.removeprefix("&")), params and [_without_name(each) for each in params]


def _without_name(parameter: str) -> str:
    text = spelling(parameter)
    text = re.sub(rf"(?<!^const)(?<=[\w*&>])(?: |(?<=[*&]))(?!{_TYPE_WORDS})\w+$", "", text)
    text = re.sub(r"(?<=\*) ?const$", "", text)
    return text if re.search(r"[*&]", text) else text.removeprefix("const ")


def matches(wanted: str, names: Collection[str], aliases: Mapping[str, str]) -> list[str]:
    """List those of an image's names that a C++ name can mean."""
    target = _spelled(wanted)
    given = [name for alias, name in aliases.items() if _spelled(alias) == target]
    if given := [name for name in given if name in names]:
        return given[:1]
    found = [
        name
        for name in names
        if (own := _spelled(demangle(name)))[0] == target[0]
        and (target[1] is None or own[1] in (None, target[1]))
    ]
    # `k<1>` stands for `k<1u>` too, but not where there are both.
    exact = split_declaration(wanted)[0].replace(" ", "")
    return [
        name for name in found if split_declaration(demangle(name))[0].replace(" ", "") == exact
    ] or found


def listing(names: Collection[str]) -> str:
    """Show some of an image's names."""
    text = ", ".join(map(shown, list(names)[:_MOST_SHOWN])) or "none"
    return text + (f" and {len(names) - _MOST_SHOWN} more" if len(names) > _MOST_SHOWN else "")


def overloaded(wanted: str, found: Collection[str]) -> str:
    """Say that a name means several kernels."""
    return f"kernel {wanted!r} is overloaded; name one of: {listing(found)}"


def find_kernel(wanted: str, names: Collection[str], aliases: Mapping[str, str]) -> str:
    """Give the image's name for a kernel, or raise ValueError."""
    found = matches(wanted, names, aliases)
    if len(found) > 1:
        raise ValueError(overloaded(wanted, found))
    if found:
        return found[0]
    advice = ". Give a template's instance in compile_module's names=" if "<" in wanted else ""
    raise ValueError(
        f"the image has no kernel {wanted!r}; its kernels are: {listing(names)}{advice}"
    )


def find_variable(wanted: str, names: Collection[str], aliases: Mapping[str, str]) -> str:
    """Give the image's name for a variable, or raise ValueError."""
    found = matches(wanted, names, aliases)
    if len(found) == 1:
        return found[0]
    raise ValueError(
        f"the module has no __constant__ or __device__ variable {wanted!r}; "
        f"its variables are: {listing(of_the_user(names))}"
    )


def of_the_user(variables: Collection[str]) -> list[str]:
    """Leave out the compiler's and the libraries' variables, and those within functions."""
    pattern = r"(?!__(?:unnamed|cudart|nv)|(?:cuda|cub|thrust|std)::)[\w:]+(?:<.*>)?"
    return [name for name in variables if re.fullmatch(pattern, demangle(name))]
