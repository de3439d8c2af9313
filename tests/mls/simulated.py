"""MLS members that do the public half for real and fill every ciphertext with noise.

The Station can't tell them from real ones, and a thousand take a fraction of a second.
"""

import os
from uuid import uuid7

from station.mls import credential, suite
from station.mls.codec import opaque, parse, vector
from station.mls.group import Group
from station.mls.messages import GroupContext, PublicMessage, parse_message
from station.mls.nodes import GOVERNANCE_BINDING, KeyPackage, LeafNode, encode_extensions
from station.mls.proposals import Add, Remove, read_proposal
from station.mls.tree import Tree
from station.wire.keys import Key


def noise(size=32):
    return os.urandom(size)


def message(wire_format, body):
    return suite.VERSION + wire_format.to_bytes(2) + body


def add(key_package):
    """An Add proposal for a KeyPackage in its MLSMessage."""
    return b"\x00\x01" + key_package[4:]


def remove(index):
    return b"\x00\x03" + index.to_bytes(4)


def set_extensions(extensions):
    return b"\x00\x07" + encode_extensions(extensions)


def welcome(*key_packages):
    refs = [parse_message(key_package, KeyPackage).ref for key_package in key_packages]
    secrets = vector(opaque(ref) + opaque(noise()) + opaque(noise(84)) for ref in refs)
    return message(3, suite.SUITE + secrets + opaque(noise(500)))


def advance(group, commit):
    return group.advance(parse_message(commit, PublicMessage)).group


class Device:
    def __init__(self, owner=None, device_id=None):
        self.owner = owner or Key.generate()
        self.id = device_id or f"ak:device:{uuid7()}"
        self.signer = Key.generate()
        self.identity = credential.identity(self.owner, self.id, self.signer.public)
        self.extension_types = GOVERNANCE_BINDING.to_bytes(2)
        self.lifetime = (0, 2**63 - 1)

    def sign(self, label, content):
        return opaque(self.signer.sign(suite.labelled(label, content)))

    def leaf(self, source=None, place=b"", key=None):
        source = source or b"\x01" + b"".join(bound.to_bytes(8) for bound in self.lifetime)
        capabilities = suite.VERSION, suite.SUITE, self.extension_types, b"", b"\x00\x01"
        body = opaque(key or noise()) + opaque(self.signer.public) + b"\x00\x01"
        body += b"".join(map(opaque, (self.identity, *capabilities))) + source + b"\x00"
        return body + self.sign("LeafNodeTBS", body + place)

    def key_package(self):
        body = suite.VERSION + suite.SUITE + opaque(noise()) + self.leaf() + b"\x00"
        return message(5, body + self.sign("KeyPackageTBS", body))

    def found(self, group_id, extensions):
        """A new group, and its GroupInfo."""
        tree = Tree([parse(self.leaf(), LeafNode.read)])
        group = Group(GroupContext(group_id, 0, tree.root_hash(), b"", extensions), noise(), tree)
        body = group.context.encoded + b"\x00" + opaque(group.confirmation_tag) + bytes(4)
        return group, message(4, body + self.sign("GroupInfoTBS", body))

    def index_in(self, group):
        return next(
            i for i, leaf in group.tree.leaves() if leaf.signature_key == self.signer.public
        )

    def path(self, group, proposals=(), *, index=None, short=0, parent_hash=None, keys=None):
        """An encoded UpdatePath; the keywords damage it."""
        index = self.index_in(group) if index is None else index
        parsed = [parse(proposal, read_proposal) for proposal in proposals]
        tree = group.tree.copy()
        tree.remove([each.removed for each in parsed if isinstance(each, Remove)])
        added = tree.add([each.key_package.leaf for each in parsed if isinstance(each, Add)])
        reach = [set(others) - {2 * i for i in added} for _, others in tree.filtered_path(index)]
        keys = keys or [noise() for _ in reach]
        source = b"\x03" + opaque(parent_hash or tree.set_path(index, keys))
        leaf = self.leaf(source, opaque(group.context.group_id) + index.to_bytes(4))
        ciphertext = opaque(noise()) + opaque(noise(48))
        return leaf + vector(
            opaque(key) + opaque(ciphertext * (len(others) - short))
            for key, others in zip(keys, reach, strict=True)
        )

    def commit(self, group, proposals=(), *, path=True, index=None, references=()):
        """A Commit in its MLSMessage. `path` is a flag or an encoded UpdatePath."""
        index = self.index_in(group) if index is None else index
        if path is True:
            path = self.path(group, proposals, index=index)
        context = group.context
        framed = opaque(context.group_id) + context.epoch.to_bytes(8) + b"\x01" + index.to_bytes(4)
        items = [b"\x01" + each for each in proposals]
        items += [b"\x02" + opaque(each) for each in references]
        framed += b"\x00\x03" + vector(items) + (b"\x01" + path if path else b"\x00")
        signature = self.sign("FramedContentTBS", message(1, framed) + context.encoded)
        return message(1, framed + signature + opaque(noise()) + opaque(noise()))
