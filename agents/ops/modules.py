"""A list of modules that knows their type."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Generic, TypeVar

from torch import nn

Module = TypeVar("Module", bound=nn.Module)


class Modules(nn.ModuleList, Generic[Module]):
    if TYPE_CHECKING:

        def __init__(self, modules: Iterable[Module]) -> None: ...

        def __iter__(self) -> Iterator[Module]: ...

        def __getitem__(self, index: int) -> Module: ...  # type: ignore[override]
