"""The connections of one network, indexed by node so that a removal doesn't scan them all."""

from collections import defaultdict
from collections.abc import Iterator

from neurosim.core.graph.connection import Connection


def get_node_name(path: str) -> str:
    return path.rpartition(".")[0]


class ConnectionIndex:
    """Iterates in insertion order, which is the order in which an input's terms are summed.

    Attributes
    ----------
    named
        The connections that have a name, by name.
    """

    def __init__(self) -> None:
        self.named: dict[str, Connection] = {}
        self._by_key: dict[int, Connection] = {}
        self._last_key = 0
        # Built on first use, since most networks never remove a connection.
        self._keys_by_node: dict[str, set[int]] | None = None

    def __iter__(self) -> Iterator[Connection]:
        return iter(self._by_key.values())

    def add(self, connection: Connection) -> None:
        self._last_key += 1
        self._by_key[self._last_key] = connection
        if connection.name:
            self.named[connection.name] = connection
        if self._keys_by_node is not None:
            self._index_by_node(self._keys_by_node, self._last_key)

    def _index_by_node(self, keys_by_node: dict[str, set[int]], key: int) -> None:
        for path in self._by_key[key][:2]:
            keys_by_node[get_node_name(path)].add(key)

    def find_incident(self, node: str) -> list[tuple[int, Connection]]:
        """The connections from or to a component, each with its key for `remove`."""
        if self._keys_by_node is None:
            self._keys_by_node = defaultdict(set)
            for key in self._by_key:
                self._index_by_node(self._keys_by_node, key)
        return [(key, self._by_key[key]) for key in self._keys_by_node.get(node, ())]

    def remove(self, key: int) -> None:
        connection = self._by_key.pop(key)
        self.named.pop(connection.name or "", None)
        for path in connection[:2]:
            (self._keys_by_node or {}).get(get_node_name(path), set()).discard(key)
