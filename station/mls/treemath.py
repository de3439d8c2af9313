"""Index arithmetic for a full binary tree laid out in an array (RFC 9420 appendix C).

Leaf `i` is node `2 * i`. A node's level is the number of trailing one bits in its index.
"""

from collections.abc import Iterator


def _span(node: int) -> int:
    """2 ** level: the number of leaves under `node`."""
    return (node + 1) & ~node


def root(leaves: int) -> int:
    return leaves - 1


def left(node: int) -> int:
    return node - _span(node) // 2


def right(node: int) -> int:
    return node + _span(node) // 2


def parent(node: int) -> int:
    span = _span(node)
    return (node | span) & ~(span << 1)


def sibling(node: int) -> int:
    return node ^ _span(node) << 1


def covers(node: int, other: int) -> bool:
    """Whether `other` is in the subtree under `node`."""
    return abs(other - node) < _span(node)


def climb(node: int, leaves: int) -> Iterator[tuple[int, int]]:
    """Each node of the direct path, lowest first, with its child on the copath."""
    while node != root(leaves):
        above = parent(node)
        yield above, sibling(node)
        node = above
