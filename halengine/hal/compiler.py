"""How kernels are compiled, and the SIMD vectors that they compute with.

A vector holds a multiple of four float64 values and supports `+`, `-` and `*`, with another vector or with a
number. LLVM maps it to the registers of the machine at hand. Offsets count elements from the start of a
C-contiguous array, and are not checked.

numba's cache watches only a kernel's own file: after an edit here, delete `__pycache__`.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core.cgutils import pack_array, unpack_tuple
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

from halengine.hal.cache import caching_in, private_folder

Width = tuple[int, ...]
"""A tuple as long as the vectors wanted. Its length is part of its type, so kernels specialise on it."""

QUAD: Width = (0, 0, 0, 0)

# Without reference counts, passing an array costs nothing; the price is that kernels cannot allocate.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "no_cfunc_wrapper": True,
    "fastmath": {"contract"},
    "error_model": "numpy",
    "_nrt": False,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, and keep the code on disk if any cache directory is writable."""
    with suppress(RuntimeError):
        return njit(cache=True, **_OPTIONS)(function)
    with suppress(RuntimeError), caching_in(private_folder()):
        return njit(cache=True, **_OPTIONS)(function)
    return njit(**_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels of the same file call."""
    return register_jitable(**_OPTIONS)(function)


_instruction: Callable[[Any], Callable[..., Any]] = intrinsic
_QUAD = ir.VectorType(ir.DoubleType(), 4)
_INDEX = ir.IntType(32)


class _VectorType(types.Type):
    """Held as separate fours: LLVM would break a vector of twelve into scalars at every turn of a loop."""

    def __init__(self, quads: int) -> None:
        self.quads, self.llvm = quads, ir.ArrayType(_QUAD, quads)
        super().__init__(f"Vector{4 * quads}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any, vector: _VectorType) -> list[Any]:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    first = builder.bitcast(builder.gep(data, [arguments[1]]), _QUAD.as_pointer())
    return [builder.gep(first, [_INDEX(quad)]) for quad in range(vector.quads)]


def _quads(builder: Any, value: Any, count: int) -> list[Any]:
    """A vector's fours, or a number repeated."""
    if isinstance(value.type, ir.ArrayType):
        return unpack_tuple(builder, value)
    first = builder.insert_element(_QUAD(None), value, _INDEX(0))
    return [builder.shuffle_vector(first, first, ir.VectorType(_INDEX, 4)(None))] * count


@_instruction
def zeros(_: Any, width: Any) -> Any:
    """A vector of zeros."""
    vector = _VectorType(width.count // 4)
    return vector(width), lambda *_: vector.llvm(None)


@_instruction
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """The vector that starts at an offset of an array."""
    vector = _VectorType(width.count // 4)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _addresses(context, builder, signature, arguments, vector)
        return pack_array(builder, [builder.load(address, typ=_QUAD, align=8) for address in addresses])

    return vector(array, types.intp, width), generate


@_instruction
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector at an offset of an array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        addresses = _addresses(context, builder, signature, arguments, vector)
        for quad, address in zip(unpack_tuple(builder, arguments[2]), addresses, strict=True):
            builder.store(quad, address, align=8)

    return types.void(array, types.intp, vector), generate


@_instruction
def add_to(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Add a vector to the one at an offset of an array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        addresses = _addresses(context, builder, signature, arguments, vector)
        for quad, address in zip(unpack_tuple(builder, arguments[2]), addresses, strict=True):
            held = builder.load(address, typ=_QUAD, align=8)
            builder.store(builder.fadd(held, quad, flags=["contract"]), address, align=8)

    return types.void(array, types.intp, vector), generate


@_instruction
def total(_: Any, vector: Any) -> Any:
    """The sum of a vector's values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        quad = reduce(builder.fadd, unpack_tuple(builder, arguments[0]))
        a, b, c, d = (builder.extract_element(quad, _INDEX(i)) for i in range(4))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(vector), generate


@_instruction
def transpose(_: Any, source: Any, offset: Any, target: Any, place: Any) -> Any:
    """Copy a 4 x 4 square of one matrix to another, transposed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def rows(first: int) -> list[Any]:
            matrix = context.make_array(signature.args[first])(context, builder, arguments[first])
            corner = builder.gep(matrix.data, [arguments[first + 1]])
            stride = builder.extract_value(matrix.shape, 1)
            starts = (builder.gep(corner, [builder.mul(stride, stride.type(row))]) for row in range(4))
            return [builder.bitcast(start, _QUAD.as_pointer()) for start in starts]

        quads = [builder.load(address, typ=_QUAD, align=8) for address in rows(0)]
        for halves in ([0, 4, 2, 6], [1, 5, 3, 7]), ([0, 1, 4, 5], [2, 3, 6, 7]):
            masks = map(ir.VectorType(_INDEX, 4), halves)
            quads = [builder.shuffle_vector(*quads[i : i + 2], mask) for mask in masks for i in (0, 2)]
        for quad, address in zip(quads, rows(2), strict=True):
            builder.store(quad, address, align=8)

    return types.void(source, types.intp, target, types.intp), generate


def _define(operations: tuple[Any, ...], instruction: str) -> None:
    def result_type(left: Any, right: Any) -> Any:
        return next((side for side in (left, right) if isinstance(side, _VectorType)), None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sides = (_quads(builder, value, signature.return_type.quads) for value in arguments)
        apply = getattr(builder, instruction)
        return pack_array(builder, [apply(*pair, flags=["contract"]) for pair in zip(*sides, strict=True)])

    for operation in operations:
        type_callable(operation)(lambda _: result_type)
        for sides in (_VectorType, _VectorType), (types.float64, _VectorType), (_VectorType, types.float64):
            lower_builtin(operation, *sides)(generate)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul,), "fmul")
