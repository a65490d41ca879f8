"""Tells installed libraries from the user's own code."""

import functools
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import xxhash

_HOMES = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))
# The flag of a class that is written in C.
_IMMUTABLE = 1 << 8


@functools.cache
def is_users_file(filename: str) -> bool:
    """Whether a file lies outside Python, gdbench and the installed libraries."""
    path = Path(filename)
    return not (
        filename.startswith("<")
        or {"site-packages", "dist-packages"}.intersection(path.parts)
        or any(map(path.is_relative_to, _HOMES))
        # Compiled Cython names its source relative to the folder that it was built in.
        or path.suffix in (".pyx", ".pxd", ".pxi")
    )


def is_users_namespace(names: Mapping[str, Any]) -> bool:
    """Whether a module's names are the user's. A notebook's are, though it has no file."""
    if isinstance(file := names.get("__file__"), str) and not file.startswith("<"):
        return is_users_file(file)
    spec = names.get("__spec__")
    if isinstance(spec, ModuleSpec):
        return any(map(is_users_file, _places(spec)))
    # A library may make its submodules by hand.
    package, dot, _ = str(names.get("__name__")).partition(".")
    return not (dot and package in sys.modules) or is_users_namespace(vars(sys.modules[package]))


def is_users_spec(spec: ModuleSpec) -> bool:
    """Whether a module that was found is the user's."""
    return any(map(is_users_file, _places(spec)))


def _places(spec: ModuleSpec) -> Iterator[str]:
    if spec.has_location and spec.origin:
        yield spec.origin
    else:
        yield from spec.submodule_search_locations or ()


def find(name: str, folders: list[str] | None = None) -> ModuleSpec | None:
    """Where `import` would find a module, without running any. `folders` are its package's."""
    for finder in sys.meta_path:
        # Asked by its last name, the finder does not need the package to be imported.
        asked = name if folders is None else name.rpartition(".")[2]
        is_general = folders is None or getattr(finder, "__name__", "") == "PathFinder"
        if (
            is_general
            and hasattr(finder, "find_spec")
            and (spec := finder.find_spec(asked, folders))
        ):
            return spec
    return None


@functools.cache
def version(package: str) -> str:
    """What tells one release of an installed top-level package from another."""
    from importlib import metadata

    if package == "gdbench" or package in sys.stdlib_module_names:
        return ""
    for distribution in metadata.distributions(name=package or "?"):
        # One that was installed from a folder or a repository changes under the same number.
        is_direct = distribution.read_text("direct_url.json") is not None
        return distribution.version + (distribution.read_text("RECORD") or "" if is_direct else "")
    spec = find(package)
    if spec and spec.has_location and spec.origin and Path(spec.origin).is_file():
        return xxhash.xxh3_64_hexdigest(Path(spec.origin).read_bytes())
    return ""


def changed_defaults() -> list[str]:
    """PyTorch's default type and device, where the program has changed them."""
    if not (torch := sys.modules.get("torch")):
        return []
    defaults = str(torch.get_default_dtype()), str(torch.get_default_device())
    return [name for name in defaults if name not in ("torch.float32", "cpu")]


def is_installed(named: Any) -> bool:
    """Whether a class or function is a library's, and was not made while the program ran."""
    if isinstance(named, type) and (
        named.__flags__ & _IMMUTABLE or type(named.__module__) is not str
    ):
        return True  # It is compiled.
    module = sys.modules.get(named.__module__)
    if module is None or is_users_namespace(vars(module)):
        return False
    found: object = module
    for name in named.__qualname__.split("."):
        found = getattr(found, name, None)
    is_compiled = isinstance(named, type) and type(named).__name__.startswith("pybind11")
    return found is named or is_compiled
