"""Reads the text form of a value. The text is parsed, never evaluated."""

import ast
import difflib
import functools
import inspect
import operator
from collections.abc import Mapping
from typing import Any

from gaussure._core.errors import GaussureError, brief
from gaussure._core.values import Value

MAX_LENGTH = 1_000_000
MAX_DEPTH = 50
MAX_NAMES = 2000
_TOO_DEEP = f"The text is nested more than {MAX_DEPTH} levels deep."


def parse(text: str, names: Mapping[str, Any]) -> Any:
    """The value that `text` spells, using `names` in any letter case."""
    if len(text) > MAX_LENGTH:
        raise GaussureError(
            f"The text has {len(text):,} characters, and the limit is {MAX_LENGTH:,}."
        )
    # Python's parser forgets redundant brackets, so they are counted beforehand.
    depth = 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if depth > MAX_DEPTH:
            raise GaussureError(_TOO_DEEP)
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except (RecursionError, MemoryError):
        raise GaussureError(_TOO_DEEP) from None
    except (SyntaxError, ValueError) as error:
        cause = getattr(error, "msg", error)
        raise GaussureError(
            f"Cannot read {brief(text)} ({cause}); write it like RBF(lengthscale=0.3)."
        ) from None
    if sum(isinstance(node, ast.Name) for node in ast.walk(tree)) > MAX_NAMES:
        raise GaussureError(f"The text has more than {MAX_NAMES:,} names, which is the limit.")
    return _Reader(names).read(tree.body, 1)


class _Reader:
    def __init__(self, names: Mapping[str, Any]) -> None:
        self.names = names
        self.folded = {name.lower(): name for name in names}

    def read(self, node: ast.expr, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise GaussureError(_TOO_DEEP)
        match node:
            case ast.Constant(value=int(whole)) if whole.bit_length() > 1000:
                raise GaussureError(f"The number at character {node.col_offset + 1} is too large.")
            case ast.Constant(value=None | int() | float() | str()):
                return node.value
            case ast.List(elts=parts) | ast.Tuple(elts=parts):
                return tuple(self.read(part, depth + 1) for part in parts)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return _arithmetic(operator.neg, self.read(operand, depth + 1))
            case ast.BinOp(left=left, op=ast.Div(), right=right):
                sides = self.read(left, depth + 1), self.read(right, depth + 1)
                return _arithmetic(operator.truediv, *sides)
            case ast.BinOp(op=ast.Add() | ast.Mult() as sign):
                terms = [self.read(term, depth + 1) for term in _chain(node, type(sign))]
                if not all(isinstance(term, Value) for term in terms):
                    raise GaussureError(
                        "Only kernels combine by + and *; a number is written Constant(2)."
                    )
                join = operator.add if isinstance(sign, ast.Add) else operator.mul
                return functools.reduce(functools.partial(_arithmetic, join), terms)
            case ast.Name(id=name):
                meaning = self.look_up(name)
                return _build(meaning, [], {}) if _is_value_class(meaning) else meaning
            case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
                given = [self.read(arg, depth + 1) for arg in args]
                named = {str(k.arg): self.read(k.value, depth + 1) for k in keywords}
                if len(named) < len(keywords):
                    raise GaussureError(f"{brief(name)} is given an argument twice.")
                return _build(self.look_up(name), given, named)
        raise GaussureError(
            f"Only names, calls, numbers, lists, + and * are allowed in the text, and "
            f"character {node.col_offset + 1} starts something else."
        )

    def look_up(self, name: str) -> Any:
        if name in self.names:
            return self.names[name]
        if name.lower() in self.folded:
            return self.names[self.folded[name.lower()]]
        near = difflib.get_close_matches(name[:100].lower(), self.folded, n=1)
        hint = (
            f"did you mean {self.folded[near[0]]}?"
            if near
            else f"known here: {', '.join(self.names)}."
        )
        raise GaussureError(f"Unknown name {brief(name)}; {hint}")


def _chain(node: ast.expr, sign: type[ast.operator]) -> list[ast.expr]:
    """The terms of a + b + c, which Python nests though a reader would not."""
    terms = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, sign):
        terms.append(node.right)
        node = node.left
    return [node, *reversed(terms)]


def _is_value_class(thing: object) -> bool:
    return isinstance(thing, type) and issubclass(thing, Value)


def _arithmetic(operation: Any, *operands: object) -> Any:
    try:
        return operation(*operands)
    except (TypeError, ArithmeticError):
        raise GaussureError(f"Cannot do arithmetic on {brief(operands)}.") from None


def _build(kind: Any, given: list[Any], named: dict[str, Any]) -> Value:
    if not _is_value_class(kind):
        raise GaussureError(f"Write the name {type(kind).__name__} without brackets.")
    try:
        return kind(*given, **named)
    except TypeError as error:
        cause = str(error).rpartition("() ")[2][:200]
        takes = ", ".join(inspect.signature(kind).parameters) or "none"
        raise GaussureError(f"{kind.__name__} {cause}; its arguments are: {takes}.") from None
