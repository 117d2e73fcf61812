"""Reconciles the several ways in which nsys, ncu and CUPTI spell the name of one kernel."""

import ctypes
import hashlib
import re
import sys
from functools import lru_cache

_ANONYMOUS = re.compile(r"(?:<?unnamed>|\(anonymous namespace\))::")
_CAST = re.compile(r"\([\w: ]+\)(?=-?\d)")
_QUALIFIER = re.compile(r"\b\w+::")


def is_mangled(name: str) -> bool:
    """Say whether this is a C++ name as the linker spells it."""
    return name.startswith("_Z")


def kernel_id(name: str) -> int:
    """Return 48 bits of a name's SHA-256. JSON readers and spreadsheets keep that many digits exactly."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6])


def split(name: str) -> tuple[str, str]:
    """Return a kernel's bare function name, as both tools print it, and its template arguments."""
    name = _ANONYMOUS.sub("", name)
    outside, arguments, depth = "", "", 0
    for position, character in enumerate(name):
        if depth == 0 and character == "(" and not re.search(r"\)(?: const)?::", _outermost(name[position:])):
            break
        if character in "<([":
            depth += 1
            if depth == 1:
                arguments = ""
                continue
        elif character in ">)]" and depth:
            depth -= 1
            if depth == 0:
                arguments = arguments if character == ">" else ""
                continue
        if depth:
            arguments += character
        else:
            outside += character
            arguments = ""
    return re.split(r"::|\s+", outside.strip())[-1] or name, arguments


def _outermost(text: str) -> str:
    """Return the text with whatever is inside parentheses left out."""
    kept, depth = [], 0
    for character in text:
        if character == ")":
            depth -= 1
        if depth <= 0:
            kept.append(character)
        if character == "(":
            depth += 1
    return "".join(kept)


def plain(name: str) -> str:
    """Reduce a name to what the demangled spellings of nsys and ncu share. ncu drops casts and some namespaces."""
    name = _QUALIFIER.sub("", _CAST.sub("", _ANONYMOUS.sub("", name.removeprefix("void "))))
    return re.sub(r"\s+", "", re.sub(r"\bfalse\b", "0", re.sub(r"\btrue\b", "1", name)))


def loose(name: str) -> str:
    """Reduce a name further, to what the C++ runtime's spelling shares with the tools'.

    The runtime puts const elsewhere, gives numbers a suffix, and names a template's parameter types where the tools
    write T1.
    """
    name = re.sub(r"\bconst\b|(?<=\d)[ul]{1,3}\b", "", name)
    function, arguments = split(name)
    return plain(f"{function}<{arguments}>" if arguments else name)


@lru_cache(maxsize=1 << 16)
def demangle(name: str) -> str:
    """Demangle a name through the C++ runtime. A name that it cannot read comes back as it is."""
    if not is_mangled(name):
        return name
    try:
        runtime = ctypes.CDLL("libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6")
    except OSError:  # Windows has no such library
        return name
    function = runtime["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    address = function(name.encode(), None, None, ctypes.byref(ctypes.c_int()))
    if not address:
        return name
    text = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))  # the process's own, since an allocator may be preloaded
    return text
