"""The public ratchet tree (RFC 9420 section 7)."""

from collections.abc import Iterator, Sequence

from station.mls import suite, treemath
from station.mls.codec import Reader, opaque, vector
from station.mls.errors import malformed
from station.mls.nodes import LeafNode, ParentNode
from station.wire.refusal import precondition

Node = LeafNode | ParentNode | None


class Tree:
    """A full binary tree in an array; None is a blank node.

    Leaves sit at even indexes and parents at odd ones. `_hashes` memoises subtree hashes, so
    every change goes through `_set`, which forgets those above it.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = list(nodes)
        self._nodes += [None] * ((1 << len(nodes).bit_length()) - 1 - len(nodes))
        self._hashes: dict[int, bytes] = {}

    @classmethod
    def read(cls, reader: Reader) -> Tree:
        nodes = reader.vector(lambda inner: inner.optional(_read_node))
        if not nodes or nodes[-1] is None:
            raise malformed("a ratchet tree must end with a node that is not blank")
        if ParentNode in map(type, nodes[::2]) or LeafNode in map(type, nodes[1::2]):
            raise malformed("a ratchet tree has a node in the wrong place")
        return cls(nodes)

    @property
    def encoded(self) -> bytes:
        last = next(at for at in reversed(range(len(self._nodes))) if self._nodes[at] is not None)
        return vector(map(_encode_node, self._nodes[: last + 1]))

    def copy(self) -> Tree:
        tree = Tree(self._nodes)
        tree._hashes = self._hashes.copy()
        return tree

    @property
    def width(self) -> int:
        """The number of leaves, blank ones included."""
        return (len(self._nodes) + 1) // 2

    def leaf(self, index: int) -> LeafNode:
        node = self._nodes[2 * index] if index < self.width else None
        if not isinstance(node, LeafNode):
            raise precondition("mls_leaf_unknown", f"the group has no member at leaf {index}")
        return node

    def leaves(self) -> Iterator[tuple[int, LeafNode]]:
        for index, node in enumerate(self._nodes[::2]):
            if isinstance(node, LeafNode):
                yield index, node

    def encryption_keys(self) -> list[bytes]:
        return [node.encryption_key for node in self._nodes if node is not None]

    def resolution(self, at: int) -> list[int]:
        """The fewest nodes that reach every member under `at`."""
        node = self._nodes[at]
        if isinstance(node, ParentNode):
            return [at, *(2 * leaf for leaf in node.unmerged_leaves)]
        if at % 2 == 0:
            return [] if node is None else [at]
        return self.resolution(treemath.left(at)) + self.resolution(treemath.right(at))

    def filtered_path(self, index: int) -> list[tuple[int, list[int]]]:
        """The ancestors that a leaf's update sets, each with its copath child's resolution."""
        steps = treemath.climb(2 * index, self.width)
        return [(at, others) for at, copath in steps if (others := self.resolution(copath))]

    def root_hash(self) -> bytes:
        return self.hash(treemath.root(self.width))

    def hash(self, at: int, without: frozenset[int] = frozenset()) -> bytes:
        """The tree hash of a subtree, as it was before the leaves in `without` were added."""
        if without:
            without = frozenset(leaf for leaf in without if treemath.covers(at, 2 * leaf))
        if not without and at in self._hashes:
            return self._hashes[at]
        node = self._nodes[at]
        if at % 2 == 0:
            content = b"\x01" + (at // 2).to_bytes(4) + _optional(None if without else node)
        else:
            if without and isinstance(node, ParentNode):
                node = node.with_unmerged(i for i in node.unmerged_leaves if i not in without)
            left = self.hash(treemath.left(at), without)
            right = self.hash(treemath.right(at), without)
            content = b"\x02" + _optional(node) + opaque(left) + opaque(right)
        value = suite.digest(content)
        if not without:
            self._hashes[at] = value
        return value

    def add(self, leaves: Sequence[LeafNode]) -> list[int]:
        """Put each leaf in the leftmost blank place, and return those places."""
        places, index = [], 0
        for leaf in leaves:
            while index < self.width and self._nodes[2 * index] is not None:
                index += 1
            if index == self.width:
                self._nodes += [None] * (len(self._nodes) + 1)
            self._set(2 * index, leaf)
            for at, _ in treemath.climb(2 * index, self.width):
                if isinstance(node := self._nodes[at], ParentNode):
                    self._nodes[at] = node.with_unmerged((*node.unmerged_leaves, index))
            places.append(index)
        return places

    def replace(self, index: int, leaf: LeafNode | None) -> None:
        """Set a leaf and blank its ancestors, whose secrets its last holder knew."""
        self._set(2 * index, leaf)
        for at, _ in treemath.climb(2 * index, self.width):
            self._nodes[at] = None

    def remove(self, indexes: Sequence[int]) -> None:
        for index in indexes:
            self.replace(index, None)
        while self.width > 1 and not any(self._nodes[self.width :: 2]):
            del self._nodes[self.width - 1 :]
        self._hashes = {at: value for at, value in self._hashes.items() if at < len(self._nodes)}

    def set_path(self, index: int, keys: Sequence[bytes]) -> bytes:
        """Give new keys to a leaf's filtered path, and return the parent hash for the leaf."""
        parent_hash = b""
        for (at, _), key in reversed(list(zip(self.filtered_path(index), keys, strict=True))):
            node = ParentNode(key, parent_hash)
            self._set(at, node)
            copath = treemath.right(at) if 2 * index < at else treemath.left(at)
            parent_hash = self._parent_hash(node, copath)
        return parent_hash

    def check_unique_keys(self) -> None:
        signature_keys = [leaf.signature_key for _, leaf in self.leaves()]
        for keys in (signature_keys, self.encryption_keys()):
            if len(set(keys)) != len(keys):
                raise precondition("mls_key_reused", "two nodes of the tree have the same key")

    def verify(self, group_id: bytes) -> None:
        """Check a tree that wasn't built here, Commit by Commit (section 12.4.3.1)."""
        self.check_unique_keys()
        for index, leaf in self.leaves():
            leaf.verify(group_id, index)
        parents = {at: node for at, node in enumerate(self._nodes) if isinstance(node, ParentNode)}
        unmerged = {at: frozenset(node.unmerged_leaves) for at, node in parents.items()}
        for at, node in parents.items():
            if len(unmerged[at]) != len(node.unmerged_leaves) or not all(
                self._is_unmerged_up_to(at, leaf, unmerged) for leaf in node.unmerged_leaves
            ):
                raise precondition("mls_tree_invalid", f"node {at} lists the wrong unmerged leaves")
        for at, node in parents.items():
            children = treemath.left(at), treemath.right(at)
            if not any(self._vouches_for(node, child) for child in children):
                raise precondition("mls_parent_hash_invalid", f"no member vouches for node {at}")

    def _is_unmerged_up_to(self, top: int, leaf: int, unmerged: dict[int, frozenset[int]]) -> bool:
        if not treemath.covers(top, 2 * leaf) or self._nodes[2 * leaf] is None:
            return False
        between = (at for at, _ in treemath.climb(2 * leaf, self.width) if treemath.covers(top, at))
        return all(leaf in unmerged[at] for at in between if at in unmerged)

    def _vouches_for(self, node: ParentNode, child: int) -> bool:
        """Whether the one merged node under `child` carries the parent hash of `node`."""
        unmerged = {2 * leaf for leaf in node.unmerged_leaves if treemath.covers(child, 2 * leaf)}
        merged = set(self.resolution(child)) ^ unmerged
        below = self._nodes[merged.pop()] if len(merged) == 1 and merged - unmerged else None
        expected = self._parent_hash(node, treemath.sibling(child))
        return below is not None and below.parent_hash == expected

    def _parent_hash(self, node: ParentNode, copath: int) -> bytes:
        sibling_hash = self.hash(copath, frozenset(node.unmerged_leaves))
        fields = node.encryption_key, node.parent_hash, sibling_hash
        return suite.digest(b"".join(map(opaque, fields)))

    def _set(self, at: int, node: Node) -> None:
        self._nodes[at] = node
        self._hashes.pop(at, None)
        for above, _ in treemath.climb(at, self.width):
            self._hashes.pop(above, None)


def _read_node(reader: Reader) -> LeafNode | ParentNode:
    match reader.u8():
        case 1:
            return LeafNode.read(reader)
        case 2:
            return ParentNode.read(reader)
    raise malformed("a node's type is unknown")


def _encode_node(node: Node) -> bytes:
    if node is None:
        return b"\x00"
    return (b"\x01\x01" if isinstance(node, LeafNode) else b"\x01\x02") + node.encoded


def _optional(node: Node) -> bytes:
    return b"\x00" if node is None else b"\x01" + node.encoded
