"""The C pointers that NumPy and SciPy hand out, wrapped in Python's capsules."""

from __future__ import annotations

import ctypes

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule_pointer(capsule: object) -> int:
    return _pointer(capsule, _name(capsule))
