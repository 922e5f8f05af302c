"""CUDA text from scalar Python: the functions of `maths`, and each loss's `derivatives`.

A function may use:
- arguments and results annotated `float`, `int`, `UInt64` or `bool`, and return 2 or 3 floats;
- one assignment a line, `if`, `while`, `for` over `range(stop)`, and `return`;
- `+ - * /`, bit operations, `%` of numbers that are not negative, single comparisons, `and`, `or`,
  `not` and `a if test else b`;
- global numbers, the functions of `maths`, and those in `_BUILT_IN`.

A variable keeps the type of its first value, and lives only in the block that first assigns it.
"""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any, get_args, get_type_hints

from gbdt_sk._backends import maths
from gbdt_sk._backends.structs import UInt64

_TYPES: dict[Any, str] = {float: "double", int: "i64", bool: "bool", UInt64: "u64"}
_TUPLES = {2: "Pair", 3: "Triple"}
_BUILT_IN = {
    "abs": "fabs",
    "float": "f64",
    "int": "i64",
    "np.floor": "floor",
    "np.float64": "f64",
    "np.int32": "i32",
    "np.int64": "i64",
    "np.uint64": "u64",
}
_OPERATORS: dict[Any, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Mod: "%", ast.USub: "-"},
    **{ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.And: "&&", ast.Or: "||", ast.Not: "!"},
}


def cuda_name(function: Callable[..., Any]) -> str:
    return function.__qualname__.replace(".", "_")


@functools.cache
def translate(function: Callable[..., Any]) -> str:
    """Return a device function that does the same operations in the same order."""
    hints = get_type_hints(function, include_extras=True)
    result = hints.pop("return")
    result_type = _TYPES.get(result) or _TUPLES[len(get_args(result))]
    arguments = ", ".join(f"{_TYPES[hint]} {name}" for name, hint in hints.items())
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    body = _Translator(function).block(definition.body, set(hints))
    return f"__device__ {result_type} {cuda_name(function)}({arguments}) {body}"


class _Translator:
    """Writes one function's body. `known` always has the variables that are in scope."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def block(self, statements: list[ast.stmt], known: set[str]) -> str:
        known = set(known)
        lines = "\n".join(self._statement(each, known) for each in statements).strip()
        return "{\n" + textwrap.indent(lines, "  ") + "\n}"

    def _statement(self, node: ast.stmt, known: set[str]) -> str:
        text = partial(self._expression, known=known)
        match node:
            case ast.Expr(ast.Constant(str())):  # the docstring
                return ""
            case ast.Assign([ast.Name(name)], value):
                line = f"{'' if name in known else 'auto '}{name} = {text(value)};"
                known.add(name)
                return line
            case ast.Assign([ast.Tuple(targets)], ast.Call() as call):
                names, result = [ast.unparse(each) for each in targets], text(call)
                known.update(names)
                return f"auto [{', '.join(names)}] = {result};"
            case ast.AugAssign(target, ast.Add() | ast.Sub() | ast.Mult() as operator, value):
                return f"{text(target)} {_OPERATORS[type(operator)]}= {text(value)};"
            case ast.If(test, body, otherwise):
                rest = f" else {self.block(otherwise, known)}" if otherwise else ""
                return f"if ({text(test)}) {self.block(body, known)}{rest}"
            case ast.While(test, body, []):
                return f"while ({text(test)}) {self.block(body, known)}"
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [stop]), body, []):
                loop = f"for (i64 {name} = 0; {name} < {text(stop)}; {name}++)"
                return f"{loop} {self.block(body, known | {name})}"
            case ast.Return(ast.Tuple(values)):
                return f"return {{{', '.join(map(text, values))}}};"
            case ast.Return(ast.expr() as value):
                return f"return {text(value)};"
        raise self._refusal(node)

    def _expression(self, node: ast.expr, known: set[str]) -> str:
        text = partial(self._expression, known=known)
        match node:
            case ast.Name(name) if name in known:
                return name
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


def _literal(value: float) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value}ULL" if value >= 2**63 else f"{value}LL"
    return repr(value).replace("inf", "infinity()")
