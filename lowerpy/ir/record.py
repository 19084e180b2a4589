"""A frozen record. Defining one costs a fiftieth of a dataclass, and start-up defines 150."""

from typing import Any, ClassVar, Self, dataclass_transform


@dataclass_transform(frozen_default=True)
class Record:
    """Annotated class attributes become immutable fields that compare, hash and match by value."""

    fields: ClassVar[tuple[str, ...]] = ()
    _defaults: ClassVar[dict[str, Any]] = {}
    _positional: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        bases = [base for base in cls.__bases__ if issubclass(base, Record)]
        inherited = [name for base in bases for name in base.fields]
        declared = (
            name for name, kind in cls.__annotations__.items() if "ClassVar" not in str(kind)
        )
        own = [name for name in declared if name not in inherited]
        positional = [name for base in bases for name in base._positional] + (
            [] if kw_only else own
        )
        cls._positional = cls.__match_args__ = tuple(dict.fromkeys(positional))  # type: ignore[attr-defined,misc]
        cls.fields = tuple(dict.fromkeys(positional + own + inherited))
        cls._defaults = {name: getattr(cls, name) for name in cls.fields if hasattr(cls, name)}

    def __init__(self, *args: Any, **keywords: Any) -> None:
        values = self.__dict__
        values.update(self._defaults, **keywords)
        if args:
            values.update(zip(self._positional, args), **keywords)
        if len(args) > len(self._positional) or values.keys() != set(self.fields):
            raise TypeError(f"{type(self).__name__} takes ({', '.join(self.fields)})")

    @property
    def attributes(self) -> dict[str, Any]:
        """Every field by name, in order."""
        return {name: self.__dict__[name] for name in self.fields}

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return type(self)(**self.__dict__ | changes)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable; use replace({name}=...)")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.__dict__ == self.__dict__

    def __hash__(self) -> int:
        return hash((type(self), frozenset(self.__dict__.items())))

    def __repr__(self) -> str:
        shown = (
            f"{name}={value!r}"
            for name, value in self.attributes.items()
            if name not in self._defaults or value != self._defaults[name]
        )
        return f"{type(self).__name__}({', '.join(shown)})"
