"""Explicit vectors for numba: inner loops written as Python and emitted as intrinsics.

Left alone, LLVM picks narrow vectors and spills tiles out of registers. A function marked
`@inlined` instead runs once, while a kernel that calls it compiles. Arithmetic on its `Value`s
emits instructions, Python loops and lists unroll into registers, and `loop` and `when` emit
run-time control flow. Parameters annotated `int` or `bool` are compile-time constants.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import lower_builtin

from fastlin.kernels.cpu import LANES

F64, I64, I32, I8 = ir.DoubleType(), ir.IntType(64), ir.IntType(32), ir.IntType(8)
# numba has no float16 for the CPU, so such values come as their bits.
HALF = types.Integer("half", bitwidth=16, signed=False)

_builder: Any = None  # numba compiles under a global lock


def _element(kind: ir.Type) -> ir.Type:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _like(kind: ir.Type, element: ir.Type) -> ir.Type:
    return ir.VectorType(element, kind.count) if isinstance(kind, ir.VectorType) else element


def _operator(on_floats: str, on_integers: str, swap: bool = False) -> Callable[..., Value]:
    def apply(a: Value, b: Any) -> Value:
        left, right = _unify(b, a) if swap else _unify(a, b)
        name = on_floats if _element(left.type) == F64 else on_integers
        return Value(getattr(_builder, name)(left, right))

    return apply


def _comparison(symbol: str) -> Callable[..., Value]:
    def apply(a: Value, b: Any) -> Value:
        left, right = _unify(a, b)
        compare = _builder.fcmp_ordered if _element(left.type) == F64 else _builder.icmp_signed
        return Value(compare(symbol, left, right))

    return apply


class Value:
    """A float64, int64 or boolean, scalar or vector. Scalars broadcast."""

    def __init__(self, llvm: Any) -> None:
        self.llvm = llvm

    __add__, __radd__ = _operator("fadd", "add"), _operator("fadd", "add", swap=True)
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", swap=True)
    __mul__, __rmul__ = _operator("fmul", "mul"), _operator("fmul", "mul", swap=True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", swap=True)
    __and__, __or__, __xor__ = _operator("", "and_"), _operator("", "or_"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "lshr")
    __floordiv__, __mod__ = _operator("", "sdiv"), _operator("", "srem")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals = _comparison("==")

    def __neg__(self) -> Value:
        return Value(_builder.fneg(self.llvm))

    def __abs__(self) -> Value:
        return _call("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("A Value is known only at run time: branch with `when` or `select`.")

    def __len__(self) -> int:
        return self.llvm.type.count if isinstance(self.llvm.type, ir.VectorType) else 1

    def __getitem__(self, lane: int) -> Value:
        return Value(_builder.extract_element(self.llvm, I32(lane)))

    def bits(self) -> Value:
        """The same bits, read as integers if they are floats and as floats if they are not."""
        other = I64 if _element(self.llvm.type) == F64 else F64
        return Value(_builder.bitcast(self.llvm, _like(self.llvm.type, other)))

    def to_float(self) -> Value:
        return Value(_builder.sitofp(self.llvm, _like(self.llvm.type, F64)))


Operand = Value | float


def _llvm(value: Operand) -> Any:
    if isinstance(value, Value):
        return value.llvm
    return F64(value) if isinstance(value, float) else I64(value)


def _unify(*values: Operand) -> list[Any]:
    lanes = max(len(value) if isinstance(value, Value) else 1 for value in values)
    return [_llvm(value) if lanes == 1 else splat(value, lanes).llvm for value in values]


def _call(name: str, *values: Operand) -> Value:
    operands = _unify(*values)
    kind = operands[0].type
    suffix = f"v{kind.count}f64" if isinstance(kind, ir.VectorType) else "f64"
    signature = ir.FunctionType(kind, [kind] * len(operands))
    function = cgutils.get_or_insert_function(_builder.module, signature, f"llvm.{name}.{suffix}")
    return Value(_builder.call(function, operands))


def splat(value: Operand, lanes: int = LANES) -> Value:
    scalar = _llvm(value)
    if isinstance(scalar.type, ir.VectorType):
        return Value(scalar)
    first = Value(_builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, I32(0)))
    return shuffle(first, first, [0] * lanes)


def vector(values: Sequence[Operand]) -> Value:
    result = ir.VectorType(_llvm(values[0]).type, len(values))(None)
    for lane, value in enumerate(values):
        result = _builder.insert_element(result, _llvm(value), I32(lane))
    return Value(result)


def shuffle(a: Value, b: Value, lanes: Sequence[int]) -> Value:
    """The given lanes of a followed by b."""
    mask = ir.VectorType(I32, len(lanes))([I32(lane) for lane in lanes])
    return Value(_builder.shuffle_vector(a.llvm, b.llvm, mask))


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c with one rounding. Without `cpu.HAS_FMA`, this is a slow call for each lane."""
    return _call("fma", a, b, c)


def multiply_add(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, as fast as the CPU can."""
    return _call("fmuladd", a, b, c)


def sqrt(a: Value) -> Value:
    return _call("sqrt", a)


def select(condition: Value, a: Operand, b: Operand) -> Value:
    return Value(_builder.select(*_unify(condition, a, b)))


def maximum(a: Value, b: Operand) -> Value:
    """The larger one, or b if either is NaN."""
    return select(a > b, a, b)


def minimum(a: Value, b: Operand) -> Value:
    """The smaller one, or b if either is NaN."""
    return select(a < b, a, b)


def halves(a: Value) -> tuple[Value, Value]:
    half = len(a) // 2
    if half == 1:
        return a[0], a[1]
    return shuffle(a, a, range(half)), shuffle(a, a, range(half, 2 * half))


def across(a: Value, combine: Callable[[Value, Value], Value] = Value.__add__) -> Value:
    """Reduce the lanes to a scalar."""
    while len(a) > 1:
        a = combine(*halves(a))
    return a


def total(values: Sequence[Value]) -> Value:
    return reduce(Value.__add__, values)


def _interleave(a: Value, b: Value, run: int) -> tuple[Value, Value]:
    """The even runs of lanes from a and b in turn, and the odd ones."""
    n = len(a)
    even = [lane + (n - run if lane & run else 0) for lane in range(n)]
    return shuffle(a, b, even), shuffle(a, b, [lane + run for lane in even])


def transpose(rows: Sequence[Value]) -> list[Value]:
    square, run = list(rows), 1
    while run < len(square):
        for i in (i for i in range(len(square)) if not i & run):
            square[i], square[i + run] = _interleave(square[i], square[i + run], run)
        run *= 2
    return square


def lane_sums(four: Sequence[Value]) -> Value:
    """The sums of four vectors' lanes, as one vector of four."""
    while len(four[0]) > 4:
        four = [total(halves(a)) for a in four]
    first, second = total(_interleave(four[0], four[1], 1)), total(_interleave(four[2], four[3], 1))
    if len(first) == 2:
        return shuffle(first, second, range(4))
    return total(_interleave(first, second, 2))


class Variable:
    """A value that changes from one turn of a run-time loop to the next."""

    def __init__(self, initial: Operand) -> None:
        self._slot = cgutils.alloca_once(_builder, _llvm(initial).type)
        _builder.store(_llvm(initial), self._slot)

    @property
    def value(self) -> Value:
        return Value(_builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        _builder.store(new.llvm, self._slot)

    def add_product(self, a: Operand, b: Operand) -> None:
        self.value = multiply_add(a, b, self.value)


def zeros(count: int) -> list[Variable]:
    return [Variable(splat(0.0)) for _ in range(count)]


class Pointer:
    """An array's data. Loads widen to float64 or int64; offsets count elements."""

    def __init__(self, llvm: Any, dtype: Any, shape: Sequence[Value] = ()) -> None:
        self.llvm, self.dtype = llvm, dtype
        self.shape = shape  # known only for a whole array

    def __add__(self, offset: Operand) -> Pointer:
        return Pointer(_builder.gep(self.llvm, [_llvm(offset)]), self.dtype)

    @property
    def address(self) -> Value:
        return Value(_builder.ptrtoint(self.llvm, I64))

    def at_address(self, address: Value) -> Pointer:
        return Pointer(_builder.inttoptr(address.llvm, self.llvm.type), self.dtype)

    def _as(self, offset: Operand, lanes: int) -> Any:
        at = (self + offset).llvm
        kind = ir.VectorType(at.type.pointee, lanes)
        return at if lanes == 1 else _builder.bitcast(at, kind.as_pointer())

    def load(self, offset: Operand = 0, lanes: int = LANES) -> Value:
        raw = _builder.load(self._as(offset, lanes), align=1)
        if isinstance(self.dtype, types.Float):
            return Value(_builder.fpext(raw, _like(raw.type, F64)))
        widen = _builder.sext if self.dtype.signed else _builder.zext
        return Value(widen(raw, _like(raw.type, I64)))

    def load_floats(self, offset: Operand = 0, lanes: int = LANES) -> Value:
        value = self.load(offset, lanes)
        if self.dtype == HALF:
            return _from_half(value)
        if self.dtype == types.uint64:
            return Value(_builder.uitofp(value.llvm, _like(value.llvm.type, F64)))
        return value if isinstance(self.dtype, types.Float) else value.to_float()

    def __getitem__(self, offset: Operand) -> Value:
        return self.load(offset, 1)

    def __setitem__(self, offset: Operand, value: Operand) -> None:
        """Store a scalar, or a vector that starts at the offset."""
        raw = _llvm(value)
        at = self._as(offset, len(Value(raw)))
        if raw.type != at.type.pointee:
            narrow = _builder.fptrunc if isinstance(self.dtype, types.Float) else _builder.trunc
            raw = narrow(raw, at.type.pointee)
        _builder.store(raw, at, align=1)


def _from_half(bits: Value) -> Value:
    """IEEE binary16 as float64, by integer operations: not every CPU can convert it."""
    magnitude = bits & 0x7FFF
    # The exponent's bias grows from 15 to 1023. Infinity and NaN keep an exponent of all ones.
    normal = (magnitude << 42) + select(magnitude < 0x7C00, (1023 - 15) << 52, (2047 - 31) << 52)
    subnormal = (magnitude.to_float() * 2.0**-24).bits()
    return (select(magnitude < 0x400, subnormal, normal) | (bits >> 15 << 63)).bits()


def loop(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
    """range() at run time. The body is traced once, and must not be left by break or return."""
    with cgutils.for_range_slice(_builder, _llvm(start), _llvm(stop), _llvm(step)) as (index, _):
        yield Value(index)
        last_block = _builder.block
    last_block.terminator.set_metadata("llvm.loop", _as_written(_builder.module))


def each(n: Value) -> Iterator[tuple[Value, int]]:
    """(index, lanes) over n elements: whole vectors, then the rest one by one."""
    whole = n - n % LANES
    for start, stop, lanes in (0, whole, LANES), (whole, n, 1):
        for index in loop(start, stop, lanes):
            yield index, lanes


def _as_written(module: Any) -> Any:
    """Loop hints that forbid unrolling and vectorising, which are done by hand here."""
    hints = [
        module.add_metadata([ir.MetaDataString(module, name), *values])
        for name, *values in (["llvm.loop.unroll.disable"], ["llvm.loop.isvectorized", I32(1)])
    ]
    node = ir.MDValue(module, hints, name=str(len(module.metadata)))
    node.operands = (node, *hints)  # LLVM identifies a loop by a node that refers to itself
    return node


def when(condition: Value) -> AbstractContextManager[Any]:
    return _builder.if_then(condition.llvm)


def pointer(address: Value, dtype: Any = types.float64) -> Pointer:
    element = F64 if dtype == types.float64 else ir.IntType(dtype.bitwidth)
    return Pointer(_builder.inttoptr(address.llvm, element.as_pointer()), dtype)


def stack(count: int, dtype: Any = types.float64) -> Pointer:
    """Scratch that lives as long as the calling kernel."""
    slot = cgutils.alloca_once(_builder, F64 if dtype == types.float64 else I64, size=count)
    slot.align = 64
    return Pointer(slot, dtype)


def prefetch(address: Value) -> None:
    signature = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
    function = cgutils.get_or_insert_function(_builder.module, signature, "llvm.prefetch.p0")
    at = _builder.inttoptr(address.llvm, I8.as_pointer())
    _builder.call(function, [at, I32(0), I32(2), I32(1)])  # to read, into level 2, as data


def call(address: Value, *arguments: Value | Pointer) -> None:
    """Call a `jit.callback`."""
    signature = ir.FunctionType(ir.VoidType(), [argument.llvm.type for argument in arguments])
    function = _builder.inttoptr(address.llvm, signature.as_pointer())
    _builder.call(function, [argument.llvm for argument in arguments])


def _trace(function: Callable[..., Any], context: Any, builder: Any, kinds: Any, raw: Any) -> Any:
    def wrap(kind: Any, llvm: Any) -> Any:
        if isinstance(kind, types.Literal):
            return kind.literal_value
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, llvm)
            shape = [Value(length) for length in cgutils.unpack_tuple(builder, array.shape)]
            return Pointer(array.data, kind.dtype, shape)
        if isinstance(kind, types.CPointer):
            return Pointer(llvm, kind.dtype)
        if isinstance(kind, types.BaseTuple):
            members = map(types.unliteral, cast(Any, kind))
            return tuple(map(wrap, members, cgutils.unpack_tuple(builder, llvm)))
        return Value(llvm)

    global _builder
    _builder = builder
    return function(*map(wrap, kinds, raw))


def _numba_type(result: Any) -> Any:
    if isinstance(result, tuple):
        return types.BaseTuple.from_types([_numba_type(item) for item in result])
    if isinstance(result, Pointer):
        return types.CPointer(result.dtype)
    if result is None:
        return types.none
    return {F64: types.float64, I64: types.int64, ir.IntType(1): types.boolean}[result.llvm.type]


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function of Values and Pointers callable from kernels, with scalars and arrays."""
    parameters = inspect.signature(function).parameters.values()
    constant = [parameter.annotation in ("int", "bool", int, bool) for parameter in parameters]
    returns_nothing = inspect.signature(function).return_annotation in ("None", None)

    class Template(templates.AbstractTemplate):
        key, prefer_literal = function, True

        def generic(self, arguments: Any, keywords: Any) -> Any:
            pairs = list(zip(arguments, constant, strict=True))
            if any(fixed and not isinstance(kind, types.Literal) for kind, fixed in pairs):
                return None
            kinds = [kind if fixed else types.unliteral(kind) for kind, fixed in pairs]
            return templates.signature(types.none if returns_nothing else _rehearse(kinds), *kinds)

    def _rehearse(kinds: list[Any]) -> Any:
        """Find the result's type by tracing into a module that is thrown away."""
        from numba.core.registry import cpu_target

        context = cpu_target.target_context
        signature = ir.FunctionType(ir.VoidType(), [context.get_value_type(kind) for kind in kinds])
        draft = ir.Function(ir.Module(), signature, "draft")
        builder = ir.IRBuilder(draft.append_basic_block())
        return _numba_type(_trace(function, context, builder, kinds, draft.args))

    @lower_builtin(function, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = _trace(function, context, builder, signature.args, arguments)
        if isinstance(result, tuple):
            return context.make_tuple(builder, signature.return_type, [r.llvm for r in result])
        return context.get_dummy_value() if result is None else result.llvm

    templates.infer_global(function, types.Function(Template))
    return function


@inlined
def at(array: Pointer, offset: Value) -> Pointer:
    return array + offset
