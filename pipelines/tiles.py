"""A tile of numbers that numba keeps in vector registers.

The compiler vectorises simple loops by itself, but it cannot keep a block of sums in registers across a
loop, which is what makes a matrix product fast. A tile is such a block: `ROWS` by `LANES` numbers with
elementwise `+`, `-` and `*`. An outer product is `column(a, i) * row(b, j)`. LLVM maps tiles to whatever
vector instructions the processor has.

The functions work only inside compiled code, on C-contiguous arrays. Offsets count elements from the
array's start, whatever its shape, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import DTypeLike

from pipelines.arrays import Floats

ROWS = 8
LANES = 16
TILE = ROWS * LANES

kernel = njit(nogil=True, cache=True, error_model="numpy")
"""Compile a function that threads can share, once for each installation."""
inlined = njit(nogil=True, error_model="numpy", forceinline=True)
"""The same for a function that kernels call too often for the call to be cheap."""


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Floats:
    """Zeros that start on a cache line, with room to read one tile past the end."""
    size, itemsize = int(np.prod(shape)), np.dtype(dtype).itemsize
    spacious = np.zeros(size + 2 * TILE, dtype)
    start = -spacious.ctypes.data % 64 // itemsize
    return spacious[start : start + size].reshape(shape)


@kernel
def zero_tiles(n_tiles: int, like: Floats) -> Floats:
    """The same within compiled code: flat, and in the precision of `like`."""
    spacious = np.zeros((n_tiles + 1) * TILE, like.dtype)
    start = (64 - np.int64(spacious.ctypes.data) % 64) // like.itemsize
    return spacious[start : start + n_tiles * TILE]


class _Tile(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(name=f"Tile({dtype})")


@register_model(_Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: _Tile) -> None:
        number = manager.lookup(tile.dtype).get_value_type()
        super().__init__(manager, tile, ir.ArrayType(ir.VectorType(number, LANES), ROWS))


def _stack(builder: Any, rows: list[Any]) -> Any:
    tile = ir.Constant(ir.ArrayType(rows[0].type, ROWS), ir.Undefined)
    for index, vector in enumerate(rows):
        tile = builder.insert_value(tile, vector, index)
    return tile


def _repeat(builder: Any, number: Any) -> Any:
    blank = ir.Constant(ir.VectorType(number.type, LANES), ir.Undefined)
    first = builder.insert_element(blank, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(ir.IntType(32), LANES)(None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, step: int) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.gep(data, [arguments[1]]), [ir.IntType(64)(step)])


def _as_vector(builder: Any, address: Any) -> Any:
    return builder.bitcast(address, ir.VectorType(address.type.pointee, LANES).as_pointer())


def _reader(array: Any, stride: int, read: Callable[[Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = [_address(context, builder, signature, arguments, r * stride) for r in range(ROWS)]
        return _stack(builder, [read(builder, address) for address in addresses])

    return _Tile(array.dtype)(array, types.intp), generate


def _read_vector(builder: Any, address: Any) -> Any:
    return builder.load(_as_vector(builder, address), align=4)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The `TILE` numbers from `offset` on."""
    return _reader(array, LANES, _read_vector)


@intrinsic
def row(_: Any, array: Any, offset: Any) -> Any:
    """The `LANES` numbers from `offset` on, repeated in every row."""
    return _reader(array, 0, _read_vector)


@intrinsic
def column(_: Any, array: Any, offset: Any) -> Any:
    """The `ROWS` numbers from `offset` on, repeated in every lane."""
    return _reader(array, 1, lambda builder, address: _repeat(builder, builder.load(address)))


@intrinsic
def fill(_: Any, array: Any, value: Any) -> Any:
    """One value throughout, in the precision of `array`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _stack(builder, [_repeat(builder, arguments[1])] * ROWS)

    return _Tile(array.dtype)(array, array.dtype), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, tile: Any, stride: Any) -> Any:
    """Write the rows of a tile from `offset` on, `stride` elements apart."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, 0)
        for index in range(ROWS):
            builder.store(builder.extract_value(arguments[2], index), _as_vector(builder, address), align=4)
            address = builder.gep(address, [arguments[3]])

    return types.void(array, types.intp, _Tile(array.dtype), types.intp), generate


def _define(symbol: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = [[builder.extract_value(tile, index) for tile in arguments] for index in range(ROWS)]
            # "contract" lets a product and a sum fuse into one instruction.
            return _stack(builder, [getattr(builder, instruction)(*p, flags=["contract"]) for p in pairs])

        return left(left, right), generate

    @overload(symbol)
    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, _Tile) and left == right else None


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
