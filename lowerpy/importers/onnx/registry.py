"""The table of handlers. A handler's signature is its operator's schema."""

import inspect
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

from lowerpy.errors import InvalidModel, NotKnown, Unsupported
from lowerpy.ir import Value

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
# An ONNX sequence exists only while importing, as a tuple; an empty optional is None.
Tensors: TypeAlias = tuple[Value, ...]


class Pile:
    """A sequence that a loop appends to, so that only the run tells its length. Each part stacks
    some elements.

    In the loop's body it has only those that this step adds, and `rest` stands for the earlier
    ones.
    """

    def __init__(self, parts: Iterable[Value], rest: object = None) -> None:
        self.parts, self.rest = tuple(parts), rest


Item: TypeAlias = Value | Tensors | Pile | None
Classes: TypeAlias = tuple[type, ...]
F = TypeVar("F", bound=Callable[..., Any])

MICROSOFT = "com.microsoft"


# Attributes that no handler takes, with the values at which they ask for nothing. None is any:
# such an attribute only qualifies an input or another attribute that is refused.
_IDLE_ATTRIBUTES: dict[str, dict[str, tuple[object, ...] | None]] = {
    "Attention": {"rotary_embedding_dim": None},
    "GroupQueryAttention": {
        "causal": (1,),
        "k_norm_epsilon": None,
        "k_quant_type": ("NONE",),
        "kv_cache_bit_width": (0,),
        "q_norm_epsilon": None,
        "qk_norm_epsilon": None,
        "qk_output": (0,),
        "sliding_window_cache": (0,),
        "smooth_softmax": (-1, 0),
        "v_quant_type": ("NONE",),
    },
    "MatMulNBits": {"weight_prepacked": (0,)},
    "RotaryEmbedding": {"is_packed_batching": (0,)},
}


class Malformed(InvalidModel):
    """A node that no shapes of its inputs could make valid."""


class UseFunctionBody(Exception):
    """A handler leaves this use of its operator to the body that ONNX defines it by."""


def _classes(annotation: Any) -> Classes:
    """What `isinstance` can check of an annotation."""
    origin = typing.get_origin(annotation)
    if origin in (types.UnionType, typing.Union):
        return tuple(kind for member in typing.get_args(annotation) for kind in _classes(member))
    kind = origin or annotation
    if kind is float:
        return float, int
    return (
        (kind,)
        if isinstance(kind, type) and kind not in (Any, inspect.Parameter.empty)
        else (object,)
    )


@cache
def _schema(function: Callable[..., Any]) -> tuple[list[Classes], Classes, dict[str, Classes]]:
    """The classes allowed for each input, for further inputs, and for each keyword ("" for any
    other).

    `**attributes: Annotated[Any, other]` stands for the keywords of the function `other`.
    """
    inputs: list[Classes] = []
    further: Classes = ()
    keywords: dict[str, Classes] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        annotation, kind = parameter.annotation, parameter.kind
        if kind is parameter.VAR_POSITIONAL:
            further = _classes(annotation)
        elif kind is parameter.KEYWORD_ONLY:
            keywords[name] = _classes(annotation)
        elif kind is not parameter.VAR_KEYWORD:
            inputs.append(_classes(annotation))
        elif typing.get_origin(annotation) is typing.Annotated:
            keywords |= _schema(typing.get_args(annotation)[1])[2]
        else:
            keywords[""] = _classes(annotation)
    return inputs, further, keywords


class Handler(NamedTuple):
    function: Callable[..., Any]
    fixed: Mapping[str, Any]
    idle: Mapping[str, tuple[object, ...] | None] = {}

    def __call__(self, inputs: Sequence[Item], attributes: Mapping[str, Any], **facts: Any) -> Any:
        """`facts` about the node are passed only to a handler that names them."""
        named, further, keywords = _schema(self.function)
        attributes = dict(attributes)
        for name, values in self.idle.items():
            if name not in keywords and (values is None or attributes.get(name) in values):
                attributes.pop(name, None)
        for position, item in enumerate(inputs):
            if not isinstance(item, named[position] if position < len(named) else further):
                if item is None:
                    raise Malformed(f"its input {position} is missing")
                if isinstance(item, Pile):
                    raise NotKnown("the length of its sequence is known only at run time")
                raise Unsupported(f"its input {position} is not supported")
        for name, value in attributes.items():
            if (classes := keywords.get(name, keywords.get(""))) is None or name in self.fixed:
                raise Unsupported(f"its attribute {name!r} is not supported")
            if not isinstance(value, classes):
                raise Malformed(f"its attribute {name!r} has the wrong type")
        wanted = {name: fact for name, fact in facts.items() if name in keywords}
        return self.function(*inputs, **attributes, **self.fixed, **wanted)


HANDLERS: dict[tuple[str, str], Handler] = {}


def handles(*operators: str, domain: str = "", **fixed: Any) -> Callable[[F], F]:
    """Register the decorated function, as `lowerpy.handles` describes."""

    def register(function: F) -> F:
        for operator in operators:
            idle = _IDLE_ATTRIBUTES.get(operator, {}) if domain == MICROSOFT else {}
            HANDLERS[domain, operator] = Handler(function, fixed, idle)
        return function

    return register


def choice(options: Mapping[Any, Any], key: object, what: str) -> Any:
    """The entry for an attribute's value."""
    if key not in options:
        raise Unsupported(f"the {what} {key!r} is not supported")
    return options[key]
