"""Compiles the few loops that no array library has."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def compiled(function: Kernel) -> Kernel:
    kernel: Any = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # Where no folder can be written to, each process compiles it.
        kernel.enable_caching()
    return kernel
