"""SciPy's BLAS and LAPACK without the GIL.

SciPy's Python wrappers hold the GIL, so its routines are called through their Cython entry points,
which lets threads share the cores. An array stands for a pointer to its first element.
"""

import ctypes
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

type Argument = bytes | int | float | np.ndarray

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def _routine(name: str) -> Callable[..., None]:
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    return ctypes.CFUNCTYPE(None)(_capsule_pointer(capsule, _capsule_name(capsule)))


@lru_cache(maxsize=4096, typed=True)
def _reference(value: bytes | int | float, single: bool) -> object:
    if isinstance(value, bytes):
        return value
    if isinstance(value, float):
        return ctypes.byref((ctypes.c_float if single else ctypes.c_double)(value))
    return ctypes.byref(ctypes.c_int(value))


def call(name: str, like: np.ndarray, *arguments: Argument) -> None:
    """Call a routine in the precision of `like`. Scalars are inputs only."""
    single = like.itemsize == 4
    _routine(("s" if single else "d") + name)(
        *[
            ctypes.c_void_p(x.ctypes.data) if isinstance(x, np.ndarray) else _reference(x, single)
            for x in arguments
        ]
    )


def checked(name: str, like: np.ndarray, *arguments: Argument) -> None:
    """The same, for a routine whose last argument reports failure."""
    status = np.zeros(1, np.intc)
    call(name, like, *arguments, status)
    if status[0]:
        raise np.linalg.LinAlgError("the matrix is not positive definite")


def triangular_times(
    rows: np.ndarray, triangle: np.ndarray, transposed: bool = False, lower: bool = False
) -> np.ndarray:
    """Rows times an upper or `lower` `triangle`, or its transpose, at half the cost of a square."""
    out, n = np.array(rows, triangle.dtype, order="C"), len(triangle)
    form = b"L", b"U" if lower else b"L", b"T" if transposed else b"N", b"N"
    call("trmm", out, *form, n, len(out), 1.0, triangle, n, out, n)
    return out
