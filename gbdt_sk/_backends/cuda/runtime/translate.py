"""CUDA text from restricted Python: the functions of `maths`, and each loss's `derivatives`.

A function may use:
- arguments annotated `float`, `int`, `UInt64`, `bool`, a `Pointer` or a struct (a reference);
- a result that is None, a number, or a tuple of 2 or 3 numbers;
- assignments, `if`, `while`, `for` over a `range` with a literal step, `break`, `continue` and
  `return`;
- `+ - * /`, bit operations, `%` of numbers that are not negative, single comparisons,
  `a if test else b`, and `and`, `or` and `not` for their truth alone;
- global numbers, the functions of `maths`, and those in `_BUILT_IN`.

A variable keeps the type of its first value, and lives only in the block that first assigns it.
One that names a struct cannot be assigned again. Small integers are read as 64 bits.
"""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, get_args, get_origin, get_type_hints

from gbdt_sk._backends import maths
from gbdt_sk._backends.structs import UInt64, dtype_of, is_struct, pointee

# The variables in scope, each with its annotation if it is a struct or a pointer.
Scope: TypeAlias = dict[str, Any]

_TYPES: dict[Any, str] = {float: "f64", int: "i64", bool: "bool", UInt64: "u64", type(None): "void"}
_TUPLES = {2: "Pair", 3: "Triple"}
_BUILT_IN = {"abs": "fabs", "np.floor": "floor", "np.sqrt": "sqrt", "float": "f64", "int": "i64"}
_BUILT_IN |= {"np.float64": "f64", "np.int32": "i32", "np.int64": "i64", "np.uint64": "u64"}
_OPERATORS: dict[Any, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Mod: "%", ast.USub: "-"},
    **{ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.And: "&&", ast.Or: "||", ast.Not: "!"},
}


def cuda_name(function: Callable[..., Any]) -> str:
    return function.__qualname__.replace(".", "_")


def c_type(annotation: Any) -> str:
    """Return the C type of an argument, a result or a struct's field; an array's is its items'."""
    if pointee(annotation) is not None:
        return f"{c_type(pointee(annotation))} *"
    if is_struct(annotation):
        return annotation.__name__
    if get_origin(annotation) is tuple:
        items = get_args(annotation)
        return f"{_TUPLES[len(items)]}<{', '.join(map(c_type, items))}>"
    if annotation in _TYPES:
        return _TYPES[annotation]
    dtype = dtype_of(annotation).base
    return f"{dtype.kind}{8 * dtype.itemsize}"


@functools.cache
def translate(function: Callable[..., Any]) -> str:
    """Return a device function that does the same operations in the same order."""
    hints = get_type_hints(function, include_extras=True)
    result = c_type(hints.pop("return"))
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    written = {
        ast.unparse(each.value)
        for each in ast.walk(definition)
        if isinstance(each, ast.Attribute | ast.Subscript) and isinstance(each.ctx, ast.Store)
    }
    arguments = ", ".join(_declare(name, hint, name in written) for name, hint in hints.items())
    body = _Translator(function).block(definition.body, hints)
    return f"__device__ {result} {cuda_name(function)}({arguments}) {body}"


def _declare(argument: str, annotation: Any, is_written: bool) -> str:
    is_const = annotation not in _TYPES and not is_written
    return f"{'const ' * is_const}{c_type(annotation)} {'&' * is_struct(annotation)}{argument}"


class _Translator:
    """Writes one function's body."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def block(self, statements: list[ast.stmt], known: Scope) -> str:
        known = dict(known)
        lines = "\n".join(self._statement(each, known) for each in statements).strip()
        return "{\n" + textwrap.indent(lines, "  ") + "\n}"

    def _statement(self, node: ast.stmt, known: Scope) -> str:
        text = partial(self._expression, known=known)
        match node:
            case ast.Expr(ast.Constant(str())):  # the docstring
                return ""
            case ast.Expr(ast.Call() as call):
                return f"{text(call)};"
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                # Every value is computed before any target changes.
                held = [ast.Name(f"held_{node.lineno}_{at}") for at in range(len(values))]
                pairs = zip([*held, *targets], [*values, *held], strict=True)
                return " ".join(self._assign(*pair, known) for pair in pairs)
            case ast.Assign([ast.Tuple(targets)], ast.Call() as call):
                held = [ast.Name(f"held_{node.lineno}_{at}") for at in range(len(targets))]
                line = f"auto [{', '.join(each.id for each in held)}] = {text(call)}; "
                known.update(dict.fromkeys(each.id for each in held))
                pairs = zip(targets, held, strict=True)
                return line + " ".join(self._assign(*pair, known) for pair in pairs)
            case ast.Assign([target], value):
                return self._assign(target, value, known)
            case ast.AugAssign(target, ast.Add() | ast.Sub() | ast.Mult() | ast.BitAnd() as sign):
                return self._assign(target, ast.BinOp(target, sign, node.value), known)
            case ast.Break() | ast.Continue() | ast.Return(None):
                return f"{ast.unparse(node)};"
            case ast.If(test, body, otherwise):
                rest = f" else {self.block(otherwise, known)}" if otherwise else ""
                return f"if ({text(test)}) {self.block(body, known)}{rest}"
            case ast.While(test, body, []):
                return f"while ({text(test)}) {self.block(body, known)}"
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), bounds), body, []) if (
                name not in known
            ):
                start, end = map(text, bounds[:2] if bounds[1:] else [ast.Constant(0), *bounds])
                step = ast.literal_eval(bounds[2]) if bounds[2:] else 1
                more = f"{name} {'<' if step > 0 else '>'} {name}_end"
                loop = f"for (i64 {name} = {start}, {name}_end = {end}; {more}; {name} += {step})"
                return f"{loop} {self.block(body, known | {name: None})}"
            case ast.Return(ast.Tuple(values)):
                return f"return {{{', '.join(map(text, values))}}};"
            case ast.Return(ast.expr() as value):
                return f"return {text(value)};"
        raise self._refusal(node)

    def _assign(self, target: ast.expr, value: ast.expr, known: Scope) -> str:
        text, annotation = self._expression(value, known), _annotation_of(value, known)
        if isinstance(target, ast.Name) and target.id not in known:
            known[target.id] = annotation
            return f"auto {'&' if is_struct(annotation) else ''}{target.id} = {text};"
        if is_struct(annotation):  # C would copy the struct where Python rebinds the name
            raise self._refusal(target)
        return f"{self._place(target, known)} = {text};"

    def _place(self, node: ast.expr, known: Scope) -> str:
        """Write a variable, a field or an item."""
        match node:
            case ast.Name(name) if name in known:
                return name
            case ast.Attribute(struct, name):
                return f"{self._place(struct, known)}.{name}"
            case ast.Subscript(items, index):
                return f"{self._place(items, known)}[{self._expression(index, known)}]"
        raise self._refusal(node)

    def _expression(self, node: ast.expr, known: Scope) -> str:
        text = partial(self._expression, known=known)
        match node:
            case ast.Name(name) if name in known:
                return name
            case ast.Attribute() | ast.Subscript() if annotation := _annotation_of(node, known):
                is_small = c_type(annotation) in ("u8", "u16", "i32", "u32")
                return f"i64({self._place(node, known)})" if is_small else self._place(node, known)
            case ast.Constant(bool() | int() | float() as value):
                return _literal(value)
            case ast.Name() | ast.Attribute() if isinstance(found := self._find(node), int | float):
                return _literal(found)
            case ast.BinOp(left, ast.Div(), right):  # C would divide integers as integers
                return f"(f64({text(left)}) / {text(right)})"
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
                type(sign) in _OPERATORS
            ):
                return f"({text(left)} {_OPERATORS[type(sign)]} {text(right)})"
            case ast.UnaryOp(ast.USub() | ast.Not() as unary, operand):
                return f"({_OPERATORS[type(unary)]} {text(operand)})"
            case ast.BoolOp(logic, values):
                return "(" + f" {_OPERATORS[type(logic)]} ".join(map(text, values)) + ")"
            case ast.IfExp(test, body, otherwise):
                return f"({text(test)} ? {text(body)} : {text(otherwise)})"
            case ast.Call(callee, arguments, []):
                return f"{self._callee(callee)}({', '.join(map(text, arguments))})"
        raise self._refusal(node)

    def _callee(self, node: ast.expr) -> str:
        if built_in := _BUILT_IN.get(ast.unparse(node)):
            return built_in
        if not getattr(found := self._find(node), "__module__", "").startswith(maths.__name__):
            raise self._refusal(node)
        return cuda_name(found)

    def _find(self, node: ast.expr) -> Any:
        """Return the value of a global name, or of a module's attribute; None if there is none."""
        if isinstance(node, ast.Attribute):
            return getattr(self._find(node.value), node.attr, None)
        return self._function.__globals__.get(ast.unparse(node))

    def _refusal(self, node: ast.AST) -> Exception:
        name, code = self._function.__qualname__, ast.unparse(node)
        return ValueError(f"{name} has `{code}`, which cannot become CUDA. See {__name__}.")


def _annotation_of(node: ast.expr, known: Scope) -> Any:
    """Return the annotation of a variable, a field or an item; None for anything else."""
    match node:
        case ast.Name(name):
            return known.get(name)
        case ast.Attribute(struct, name) if is_struct(owner := _annotation_of(struct, known)):
            return owner.fields[name]
        case ast.Subscript(items) if owner := _annotation_of(items, known):
            return pointee(owner) or owner
        case ast.IfExp(_, body):
            return _annotation_of(body, known)
    return None


def _literal(value: float) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value}ULL" if value >= 2**63 else f"{value}LL"
    return repr(value).replace("inf", "infinity()")
