"""Operators on NumPy arrays, and on the tensors of any library with DLPack, such as PyTorch and CuPy.

An input has one dimension and any stride, and holds integers, float32, float64 or bool. Results are on the device of
the inputs, and of the first input's library. Positions are int64. As in NumPy, the two zeros of a float are equal, and
NaN comes last. All NaNs are one key.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeVar, overload

from . import _native
from .errors import InputError


class Tensor(Protocol):
    """Anything that DLPack can pass."""

    @property
    def __dlpack__(self) -> Callable[..., Any]: ...


T = TypeVar("T", bound=Tensor)


def sort(keys: T, descending: bool = False) -> T:
    """The keys in their order."""
    return _like(keys, _native.sort(keys, descending))[0]


def argsort(keys: Tensor, descending: bool = False) -> Any:
    """The positions that put the keys in their order. Equal keys keep their own order, in both directions."""
    return _like(keys, _native.argsort(keys, descending))[0]


def unique(keys: T) -> T:
    """Each different key once, in ascending order."""
    return _like(keys, _native.unique(keys))[0]


def intersection(left: T, right: Tensor, *, distinct: bool = True) -> T:
    """The keys that both have, in ascending order. Unless `distinct`, one with m and n copies has min(m, n)."""
    return _like(left, _native.combine(left, right, "intersection", distinct))[0]


def union(left: T, right: Tensor, *, distinct: bool = True) -> T:
    """The keys that either has, in ascending order. Unless `distinct`, one with m and n copies has max(m, n)."""
    return _like(left, _native.combine(left, right, "union", distinct))[0]


def difference(left: T, right: Tensor, *, distinct: bool = True) -> T:
    """The keys that only the left has, in ascending order. Unless `distinct`, one with m and n copies has m - n."""
    return _like(left, _native.combine(left, right, "difference", distinct))[0]


def symmetric_difference(left: T, right: Tensor, *, distinct: bool = True) -> T:
    """The keys that only one has, in ascending order. Unless `distinct`, one with m and n copies has |m - n|."""
    return _like(left, _native.combine(left, right, "symmetric_difference", distinct))[0]


@overload
def join(left: Tensor, right: Tensor, kind: Literal["inner", "left", "right", "full"] = "inner") -> tuple[Any, Any]: ...
@overload
def join(left: Tensor, right: Tensor, kind: Literal["semi", "anti"]) -> Any: ...
def join(left: Tensor, right: Tensor, kind: str = "inner") -> Any:
    """The positions on the left and on the right of each pair of equal keys, in no order.

    A "left", "right" or "full" join adds the rows that have no match, with -1 for the other side. A "semi" join gives
    one array, of the left's rows that have a match, and an "anti" join one of those that have none.
    """
    sides = _like(left, _native.join(left, right, kind))
    return sides[0] if len(sides) == 1 else tuple(sides)


def partition(keys: Tensor, bits: int) -> tuple[Any, Any]:
    """Groups integers by their low bits, of which there may be 20.

    It gives `rows` and `offsets`. The positions of partition p are `rows[offsets[p]:offsets[p + 1]]`, and ascend.
    """
    rows, offsets = _like(keys, _native.partition(keys, bits))
    return rows, offsets


def group_by(
    keys: T, values: Tensor | None = None, aggregate: Literal["count", "sum", "mean", "min", "max"] | None = None
) -> tuple[T, Any]:
    """Each different key in ascending order, and an aggregate of its values: by default their sum, or else its count.

    A sum has 64 bits, and is an error if integers overflow those. For several keys or aggregates, use `sql` on a dict
    of tensors.
    """
    if values is None and aggregate not in (None, "count"):
        raise InputError(f"`{aggregate}` needs `values`")
    operands = (keys, "count") if values is None else (values, aggregate or "sum")
    distinct, results = _like(keys, _native.group_by(keys, *operands))
    return distinct, results


def _like(tensor: T, arrays: list[_native.Array]) -> list[T]:
    convert = _converter(type(tensor))
    return [convert(array) for array in arrays]


@functools.cache
def _converter(kind: type) -> Callable[[_native.Array], Any]:
    """The `from_dlpack` of the library that a type comes from. Without one, results stay `crosslane.Array`s."""
    libraries = (sys.modules.get(base.__module__.partition(".")[0]) for base in kind.__mro__)
    return next(filter(None, (getattr(library, "from_dlpack", None) for library in libraries)), lambda array: array)
