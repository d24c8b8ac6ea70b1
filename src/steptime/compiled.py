"""Decorators for the functions that numba compiles."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba

from steptime.sources import code_digest

Function = TypeVar("Function", bound=Callable[..., Any])


def routine(function: Function) -> Function:
    """Compile a function that only kernels call. It may not allocate.

    Without numba's runtime, passing arrays around costs no reference counting, and
    inlining spares a copy of each tuple of arrays.
    """
    options = {
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
        "forceinline": True,
    }
    return numba.njit(function, _nrt=False, error_model="numpy", **options)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk.

    numba watches only the function's own file, so it would miss an edit to a routine
    or a constant elsewhere. It names its cache after the function, so the name is made
    to carry a digest of all that the function's module imports.
    """
    function.__qualname__ += "_" + code_digest(function.__module__)
    compiled = numba.njit(function, error_model="numpy", no_cfunc_wrapper=True)
    # With no folder that it may write, numba refuses to cache, but can still compile.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled
