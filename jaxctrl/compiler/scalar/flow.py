"""What depends on what in a scalar program."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from .code import Block, For, If, Memory, Scalar, Store, While

Node = Scalar | Memory


class Flow:
    """Which scalars and memories the results need, and which of them differ between cases.

    A memory depends on what is stored in it, and on the conditions of the loops and branches
    between its declaration and that store.

    Attributes:
        needed: All that the results depend on, with the loops and branches around it.
        varying: All that depends on an operand which differs between cases.
        partial: The stores that only some cases may make.
    """

    def __init__(self, main: Block, varying: Iterable[Memory]) -> None:
        self._sources: dict[Any, list[Any]] = defaultdict(list)
        self._depths: dict[Memory, int] = {}
        self._stores: dict[Store, list[Any]] = {}
        self._walk(main, [])
        results = {store.memory for store in self._stores if store.memory.port is not None}
        self.needed = _reached(results, self._sources)
        users = defaultdict(list)
        for node in self.needed:
            for source in self._sources[node]:
                users[source].append(node)
        self.varying = _reached(varying, users)
        self.partial = {
            store for store, around in self._stores.items() if not self.varying.isdisjoint(around)
        }

    def work(self, block: Block) -> float:
        """How many scalars a block computes, where a loop of unknown length counts once."""
        total = 0.0
        for statement in block.statements:
            if isinstance(statement, Scalar):
                total += statement in self.needed
            elif isinstance(statement, For | While | If) and statement in self.needed:
                rounds = getattr(statement, "stop", 1)
                total += self.work(statement.body) * (1 if isinstance(rounds, Scalar) else rounds)
        return total

    def _walk(self, block: Block, around: list[Any]) -> None:
        sources = self._sources
        for statement in block.statements:
            match statement:
                case Scalar():
                    sources[statement] = _nodes(*statement.arguments)
                case Memory():
                    self._depths[statement] = len(around)
                case Store(memory, index, value):
                    self._stores[statement] = between = around[self._depths.get(memory, 0) :]
                    sources[memory] += [*_nodes(index, value), *between]
                case For():
                    sources[statement] = _nodes(statement.start, statement.stop)
                    self._walk(statement.body, [*around, statement])
                case While() | If():
                    sources[statement] = _nodes(statement.condition)
                    self._walk(getattr(statement, "test", Block()), [*around, statement])
                    self._walk(statement.body, [*around, statement])


def _nodes(*entries: Any) -> list[Any]:
    return [entry for entry in entries if isinstance(entry, Node)]


def _reached(starts: Iterable[Any], neighbours: Mapping[Any, list[Any]]) -> set[Any]:
    waiting = list(starts)
    reached = set(waiting)
    while waiting:
        for node in neighbours[waiting.pop()]:
            if node not in reached:
                reached.add(node)
                waiting.append(node)
    return reached
