"""A numba cache that is keyed by all the code that is compiled into a kernel.

numba's own key covers only the kernel's source file, although the kernels, intrinsics and
constants of other files become part of its machine code.
"""

import sys
from collections.abc import Iterator
from enum import Enum
from functools import cache
from hashlib import sha256
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache

_CONSTANT_TYPES = (Number, str, bytes, Enum, np.generic, np.dtype, type(None))


class KernelCache(FunctionCache):  # type: ignore[misc]
    """The disk cache of one kernel."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher.__wrapped__)
        self._dispatcher = dispatcher

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        # Runs at the first call, when helpers that are defined after the kernel exist too.
        package = self._py_func.__module__.partition(".")[0]
        parts = _describe_dependency(self._dispatcher, package, visited=set())
        digest = sha256("\0".join(parts).encode()).hexdigest()
        return (*super()._index_key(signature, codegen), digest)


def _describe_dependency(value: Any, package: str, visited: set[Any]) -> Iterator[str]:
    """Yield the strings that identify a constant, or a function or class of `package`."""
    yield repr(getattr(value, "targetoptions", None))  # a dispatcher's compiler flags
    value = getattr(value, "__wrapped__", value)  # the function of a dispatcher or an intrinsic
    if isinstance(value, _CONSTANT_TYPES):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, tuple):
        yield f"tuple {len(value)}"
        for item in value:
            yield from _describe_dependency(item, package, visited)
    elif isinstance(value, FunctionType | type):
        yield f"{value.__module__}.{value.__qualname__}"
        if _is_in_package(value.__module__, package) and value not in visited:
            visited.add(value)
            yield _hash_module_source(value.__module__)
            if isinstance(value, FunctionType):
                yield from _describe_function(value, package, visited)


def _describe_function(function: FunctionType, package: str, visited: set[Any]) -> Iterator[str]:
    """Yield the function's bytecode and the description of each value that it refers to.

    An upgrade may replace a source file under a running process. The loaded bytecode then keeps
    that process from caching old code under the key of the new source.
    """
    names: list[str] = []
    values: list[Any] = [function.__defaults__]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    for code in _iterate_code_objects(function.__code__):
        yield f"{code.co_code.hex()} {code.co_names}"
        names += code.co_names
        values.append(code.co_consts)
    for value in (*values, *_resolve_names(function.__globals__, names, package)):
        yield from _describe_dependency(value, package, visited)


def _iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code_objects(constant)


def _resolve_names(namespace: dict[str, Any], names: list[str], package: str) -> Iterator[Any]:
    """Yield the values of `names`, also as attributes of the imported modules of `package`."""
    for name in dict.fromkeys(names):
        value = namespace.get(name)
        if isinstance(value, ModuleType) and _is_in_package(value.__name__, package):
            yield from _resolve_names(vars(value), [n for n in names if n != name], package)
        elif name in namespace:
            yield value


def _is_in_package(module_name: str, package: str) -> bool:
    return module_name.partition(".")[0] == package


@cache
def _hash_module_source(module_name: str) -> str:
    return sha256(Path(str(sys.modules[module_name].__file__)).read_bytes()).hexdigest()
