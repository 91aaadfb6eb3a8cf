"""Array types, and fitted values as named arrays.

A fitted value is a frozen dataclass whose array fields state their shape by naming each axis:
`weights: Annotated[Floats, "terms", "classes"]`. That is all it takes to be stored and checked.
The field's name is the array's name in an artifact, so it must not change once released;
`tests/releases/stored/` lists the released names.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass, replace
from functools import cache
from operator import attrgetter
from typing import Annotated, Any, TypeAlias, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from app.compute.split_matrix import SplitMatrix

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]
Arrays: TypeAlias = Mapping[str, NDArray[Any]]
Matrix: TypeAlias = Any
"""Rows by terms, in float64: an ndarray, a SciPy CSR array of word counts, or a `SplitMatrix`."""

T = TypeVar("T")
Array = TypeVar("Array", bound=NDArray[Any])

MIN_TAKEN_BY_COLUMN = 2_000

_DTYPES: dict[Any, type] = {Floats: np.float64, Ints: np.int64, Flags: np.bool_, Bytes: np.uint8}


def dense(x: Matrix) -> Floats:
    return np.asarray(x if isinstance(x, np.ndarray) else x.toarray())


def in_float32(x: Matrix) -> Matrix:
    """Return the matrix with its dense values in single precision, which halves a product's
    time."""
    if isinstance(x, np.ndarray):
        return x.astype(np.float32)
    return replace(x, dense=x.dense.astype(np.float32))


def stack_rows(parts: list[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    if isinstance(parts[0], SplitMatrix):
        return SplitMatrix.stack(parts)
    from scipy import sparse

    return sparse.vstack(parts, format="csr")


def take_rows(x: Matrix, rows: Flags | Ints | slice) -> Matrix:
    """`x[rows]`, several times sooner where each column of x is contiguous."""
    if isinstance(rows, slice) or not isinstance(x, np.ndarray):
        return x[rows]
    positions = np.flatnonzero(rows) if rows.dtype == bool else rows
    if x.strides[0] > x.strides[1]:
        return x.take(positions, axis=0)
    if x.T.flags.c_contiguous:
        return x.T.take(positions, axis=1).T
    if len(positions) < MIN_TAKEN_BY_COLUMN:
        return x[positions]
    taken = np.empty((len(positions), x.shape[1]), x.dtype, order="F")
    for column, out in zip(x.T, taken.T, strict=True):
        column.take(positions, out=out, mode="wrap")  # The default mode copies twice.
    return taken


def take_optional(array: Array | None, rows: Flags | Ints | slice) -> Array | None:
    return None if array is None else cast(Array, array[rows])


def stack_optional(parts: Iterable[Array | None]) -> Array | None:
    """Concatenate arrays that are either all present or all None."""
    present = [part for part in parts if part is not None]
    return cast(Array, np.concatenate(present)) if present else None


def all_true(flags: Flags) -> bool:
    """`flags.all()`, which takes several times as long on the few cells of one row."""
    return 0 not in flags.tobytes("A")


def any_true(flags: Flags) -> bool:
    """The same for `flags.any()`."""
    return 1 in flags.tobytes("A")


def row_slices(rows: int, width: int, cells: int = 1 << 22) -> Iterator[slice]:
    """Consecutive slices of at most `cells` cells each; one even when there are no rows."""
    step = cells // (width or 1) or 1
    if rows <= step:
        return iter([slice(0, step)])
    return (slice(start, start + step) for start in range(0, rows, step))


def declared_arrays(kind: type) -> Iterator[tuple[str, type, list[str]]]:
    """The dotted name, dtype and axes of each array that a fitted value of this class stores."""
    for name, hint in _stored_fields(kind).items():
        if get_origin(hint) is Annotated:
            yield name, *_dtype_and_axes(hint)
        else:
            for inner, dtype, axes in declared_arrays(hint):
                yield f"{name}.{inner}", dtype, axes


def to_arrays(value: Any, prefix: str) -> dict[str, NDArray[Any]]:
    return {
        f"{prefix}.{name}": np.asarray(attrgetter(name)(value), dtype)
        for name, dtype, _ in declared_arrays(type(value))
    }


def from_arrays(
    kind: type[T], arrays: Arrays, prefix: str, sizes: dict[str, int], **rest: Any
) -> T:
    """Raises ValueError unless each array is there, finite, and of its declared type and shape.

    An axis that is not in `sizes` takes its size from the first array that has it.
    """
    for name, hint in _stored_fields(cast(type, kind)).items():
        if name in rest:
            continue
        if get_origin(hint) is Annotated:
            rest[name] = _check_array(arrays, f"{prefix}.{name}", hint, sizes)
        else:
            rest[name] = from_arrays(hint, arrays, f"{prefix}.{name}", sizes)
    return kind(**rest)


@cache
def _stored_fields(kind: Any) -> Mapping[str, Any]:
    hints = get_type_hints(kind, include_extras=True)
    return {
        name: hint
        for name, hint in hints.items()
        if get_origin(hint) is Annotated
        or (is_dataclass(hint) and _stored_fields(cast(type, hint)))
    }


def _dtype_and_axes(hint: Any) -> tuple[type, list[str]]:
    kind, *axes = get_args(hint)
    return _DTYPES[kind], [axis for axis in axes if axis]  # A scalar has the one axis "".


def _check_array(arrays: Arrays, name: str, hint: Any, sizes: dict[str, int]) -> NDArray[Any]:
    if name not in arrays:
        raise ValueError(f"the array {name} is missing")
    array, (dtype, axes) = np.asarray(arrays[name]), _dtype_and_axes(hint)
    if array.dtype != dtype or array.ndim != len(axes):
        raise ValueError(f"the array {name} has the wrong type or number of axes")
    for axis, size in zip(axes, array.shape, strict=True):
        if sizes.setdefault(axis, size) != size:
            raise ValueError(f"the array {name} has {size} {axis}, not {sizes[axis]}")
    if array.size and not np.isfinite([array.min(), array.max()]).all():
        raise ValueError(f"the array {name} holds a number that is not finite")
    return array
