"""How kernels are compiled, and the SIMD vectors that they compute with.

A vector holds a fixed number of float64 values and supports `+`, `-` and `*`, with another vector or with a
number. LLVM maps it to the registers of the machine at hand. Offsets count elements from the start of a
C-contiguous array, and are not checked.

numba's cache watches only a kernel's own file: after an edit here, delete `__pycache__`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector = Any
Width = tuple[int, ...]
"""A tuple as long as the vectors wanted. Its length is part of its type, so kernels specialise on it."""

QUAD: Width = (0, 0, 0, 0)

# Without reference counts, passing an array costs nothing; the price is that kernels cannot allocate.
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, and keep the code on disk if any cache directory is writable."""
    try:
        return njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    except RuntimeError:
        return njit(no_cfunc_wrapper=True, **_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels of the same file call."""
    return njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


class _VectorType(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Vector{count}")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(ir.DoubleType(), self.count)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, vector: _VectorType) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.llvm.as_pointer())


@intrinsic
def zeros(_: Any, width: Any) -> Any:
    """A vector of zeros."""
    vector = _VectorType(width.count)
    return vector(width), lambda *_: ir.Constant(vector.llvm, None)


@intrinsic
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """The vector that starts at an offset of an array."""
    vector = _VectorType(width.count)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(
            _address(context, builder, signature, arguments, vector), typ=vector.llvm, align=8
        )

    return vector(array, types.intp, width), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector at an offset of an array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, vector), align=8)

    return types.void(array, types.intp, vector), generate


@intrinsic
def add_to(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Add a vector to the one at an offset of an array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, vector)
        held = builder.load(address, typ=vector.llvm, align=8)
        builder.store(builder.fadd(held, arguments[2], flags=["contract"]), address, align=8)

    return types.void(array, types.intp, vector), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of a vector's values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = [builder.extract_element(arguments[0], ir.IntType(32)(i)) for i in range(vector.count)]
        while len(parts) > 1:
            parts = [*parts[2:], builder.fadd(*parts[:2])]
        return parts[0]

    return types.float64(vector), generate


def _broadcast(builder: Any, number: Any, vector: _VectorType) -> Any:
    first = builder.insert_element(ir.Constant(vector.llvm, None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first, first, ir.Constant(ir.VectorType(ir.IntType(32), vector.count), None)
    )


def _define(operations: tuple[Any, ...], instruction: str) -> None:
    def result_type(left: Any, right: Any) -> Any:
        return next((side for side in (left, right) if isinstance(side, _VectorType)), None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = signature.return_type
        sides = [
            value if kind == vector else _broadcast(builder, value, vector)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        return getattr(builder, instruction)(*sides, flags=["contract"])

    for operation in operations:
        type_callable(operation)(lambda _: result_type)
        for sides in (_VectorType, _VectorType), (types.float64, _VectorType), (_VectorType, types.float64):
            lower_builtin(operation, *sides)(generate)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul,), "fmul")
