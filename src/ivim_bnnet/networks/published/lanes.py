"""A Numba type for several float32 values that the processor works on at once.

Numba vectorises only innermost loops. This lets a kernel keep voxels in the lanes of a register
while it loops over something else. LLVM splits the type to suit any processor.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import config, extending, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, overload, register_model

# Four values of this type must fit the registers, with room to spare.
_FEATURES = getattr(config, "CPU_FEATURES", None) or get_host_cpu_features()
LANES = 64 if "+avx512f" in _FEATURES else 16
intrinsic: Any = extending.intrinsic  # its own type hides that it takes one argument away
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class Lanes(types.Type):
    """`LANES` float32 values. They have +, - and *, also with a number on the right."""

    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = Lanes()
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [arguments[1]])


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """One row of a contiguous float32 array, (rows, LANES). Bounds are not checked."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _LANES(array, types.intp), code


@intrinsic
def store(_: Any, array: Any, row: Any, lanes: Any) -> Any:
    """The inverse of `load`."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.none(array, types.intp, _LANES), code


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """A number in every lane. Lanes stay as they are."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if value == _LANES:
            return arguments[0]
        first = builder.insert_element(_FLOATS(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return _LANES(_LANES if value == _LANES else types.float32), code


def _binary(build: Any) -> Any:
    @intrinsic
    def function(_: Any, left: Any, right: Any) -> Any:
        return _LANES(_LANES, _LANES), lambda context, builder, signature, both: build(
            builder, *both
        )

    return function


def _define(symbol: Any, instruction: str) -> None:
    function = _binary(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
    )

    @overload(symbol)
    def _(left, right):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        return (lambda left, right: function(left, spread(right))) if left == _LANES else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@intrinsic
def as_exponent(_: Any, lanes: Any) -> Any:
    """The floats whose exponent fields are the lowest bits of `lanes`."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.shl(builder.bitcast(arguments[0], _INTEGERS), _INTEGERS([23] * LANES))
        return builder.bitcast(bits, _FLOATS)

    return _LANES(_LANES), code
