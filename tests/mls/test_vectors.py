"""The MLS working group's interoperability vectors."""

import json
import os
from pathlib import Path

import pytest

from station.mls import codec, suite, treemath
from station.mls import proposals as p
from station.mls.codec import Reader, opaque, parse, vector
from station.mls.group import Group
from station.mls.messages import (
    GroupContext,
    GroupInfo,
    PrivateMessage,
    PublicMessage,
    Welcome,
    parse_message,
)
from station.mls.nodes import KeyPackage, LeafNode, encode_extensions
from station.mls.tree import Tree
from station.wire.refusal import Refusal

pytestmark = pytest.mark.skipif(
    "STATION_VECTORS" not in os.environ, reason="STATION_VECTORS is not set"
)

PROPOSALS = {
    "add": p.Add,
    "update": p.Update,
    "remove": p.Remove,
    "pre_shared_key": p.PreSharedKey,
    "re_init": p.ReInit,
    "external_init": p.ExternalInit,
    "group_context_extensions": p.GroupContextExtensions,
}
RATCHET_TREE = 2
unhex = bytes.fromhex


def cases(name):
    found = json.loads(Path(os.environ["STATION_VECTORS"], "mls", f"{name}.json").read_bytes())
    assert found
    return found


def encode(value):
    """Encode from the parsed fields alone, never from the bytes that a structure keeps."""
    match value:
        case LeafNode():
            lifetime = b"".join(bound.to_bytes(8) for bound in value.lifetime or ())
            parent_hash = b"" if value.parent_hash is None else opaque(value.parent_hash)
            parts = [value.encryption_key, value.signature_key, (1, 2), value.identity]
            head = fields(*parts, *value.capabilities, (value.source, 1))
            return head + lifetime + parent_hash + fields(value.extensions, value.signature)
        case KeyPackage():
            return fields((1, 2), (1, 2), value.init_key, value.leaf, value.extensions) + opaque(
                value.signature
            )
        case p.Commit():
            items = [
                b"\x02" + opaque(item) if isinstance(item, bytes) else b"\x01" + encode(item)
                for item in value.proposals
            ]
            return vector(items) + (b"\x01" + encode(value.path) if value.path else b"\x00")
        case p.UpdatePath():
            nodes = (opaque(node.encryption_key) + vector(node.ciphertexts) for node in value.nodes)
            return encode(value.leaf) + vector(nodes)
        case PublicMessage():
            kind = {bytes: 1, p.Commit: 3}.get(type(value.content), 2)
            head = value.group_id, (value.epoch, 8), (1, 1), (value.sender, 4)
            tags = filter(None, [value.signature, value.confirmation_tag, value.membership_tag])
            return fields(*head, value.authenticated_data, (kind, 1), value.content, *tags)
        case PrivateMessage():
            head = value.group_id, (value.epoch, 8), (value.content_type, 1)
            body = value.authenticated_data, value.encrypted_sender_data, value.ciphertext
            return fields(*head, *body)
        case Welcome():
            secrets = b"".join(opaque(ref) + each for ref, each in value.secrets.items())
            return fields((1, 2), secrets, value.encrypted_group_info)
        case GroupInfo():
            body = value.extensions, value.confirmation_tag, (value.signer, 4), value.signature
            return value.context.encoded + fields(*body)
    return (list(PROPOSALS.values()).index(type(value)) + 1).to_bytes(2) + proposal_body(value)


def proposal_body(proposal):
    match proposal:
        case p.Remove(removed):
            return removed.to_bytes(4)
        case p.PreSharedKey(key_id, nonce):
            return key_id + opaque(nonce)
        case p.ReInit(group_id, version, cipher_suite, extensions):
            return fields(group_id, (version, 2), (cipher_suite, 2), extensions)
    return fields(getattr(proposal, proposal.__struct_fields__[0]))


def fields(*values):
    encoders = {bytes: opaque, dict: encode_extensions, tuple: lambda n: n[0].to_bytes(n[1])}
    return b"".join(encoders.get(type(value), encode)(value) for value in values)


def test_lengths():
    for case in cases("deserialization"):
        assert parse(unhex(case["vlbytes_header"]), Reader.length) == case["length"]
        assert codec.length(case["length"]).hex() == case["vlbytes_header"]


def test_tree_math():
    for case in cases("tree-math"):
        root = treemath.root(case["n_leaves"])
        nodes = range(case["n_nodes"])
        assert root == case["root"]
        for name in ("left", "right"):
            assert [getattr(treemath, name)(n) if n % 2 else None for n in nodes] == case[name]
        for name in ("parent", "sibling"):
            assert [getattr(treemath, name)(n) if n != root else None for n in nodes] == case[name]


def test_labelled_hashes_and_signatures():
    for case in cases("crypto-basics"):
        ref, signed = case["ref_hash"], case["sign_with_label"]
        assert suite.ref_hash(ref["label"].encode(), unhex(ref["value"])).hex() == ref["out"]
        key, content, signature = (unhex(signed[name]) for name in ("pub", "content", "signature"))
        suite.verify(key, signed["label"], content, signature, "the vector")
        with pytest.raises(Refusal):
            suite.verify(key, "another label", content, signature, "the vector")


def test_messages_decode_and_encode_again():
    wrapped = {
        "mls_welcome": Welcome,
        "mls_group_info": GroupInfo,
        "mls_key_package": KeyPackage,
        "public_message_application": PublicMessage,
        "public_message_proposal": PublicMessage,
        "public_message_commit": PublicMessage,
        "private_message": PrivateMessage,
    }
    for case in cases("messages"):
        for name, kind in wrapped.items():
            data = unhex(case.pop(name))
            assert encode(parse_message(data, kind)) == data[4:], name
        for number, (name, kind) in enumerate(PROPOSALS.items(), 1):
            data = number.to_bytes(2) + unhex(case.pop(f"{name}_proposal"))
            proposal = parse(data, p.read_proposal)
            assert (type(proposal), encode(proposal)) == (kind, data)
        commit, tree = unhex(case.pop("commit")), unhex(case.pop("ratchet_tree"))
        assert encode(parse(commit, p.Commit.read)) == commit
        assert parse(tree, Tree.read).encoded == tree
        assert not case


def test_public_messages_verify_under_their_context():
    for case in cases("message-protection"):
        hashes = unhex(case["tree_hash"]), unhex(case["confirmed_transcript_hash"])
        context = GroupContext(unhex(case["group_id"]), case["epoch"], *hashes, {})
        for name in ("proposal", "commit"):
            message = parse_message(unhex(case[f"{name}_pub"]), PublicMessage)
            message.verify(unhex(case["signature_pub"]), context)
            assert (message.sender, encode(message.content).hex()) == (1, case[name])


def test_tree_operations():
    for case in cases("tree-operations"):
        tree = parse(unhex(case["tree_before"]), Tree.read)
        assert tree.root_hash().hex() == case["tree_hash_before"]
        match parse(unhex(case["proposal"]), p.read_proposal):
            case p.Add(key_package):
                tree.add([key_package.leaf])
            case p.Update(leaf):
                tree.replace(case["proposal_sender"], leaf)
            case p.Remove(removed):
                tree.remove([removed])
        assert tree.encoded.hex() == case["tree_after"]
        assert tree.root_hash().hex() == case["tree_hash_after"]


def test_tree_validation():
    for case in cases("tree-validation"):
        tree = parse(unhex(case["tree"]), Tree.read)
        nodes = range(2 * tree.width - 1)
        assert [tree.resolution(node) for node in nodes] == case["resolutions"]
        assert [tree.hash(node).hex() for node in nodes] == case["tree_hashes"]
        tree.verify(unhex(case["group_id"]))


def test_a_passive_client_follows_commits():
    for case in cases("passive-client-handling-commit"):
        info = parse(unhex(case["group_info"]), GroupInfo.read)
        group = Group.open(info, parse(info.extensions[RATCHET_TREE], Tree.read))
        for epoch in case["epochs"]:
            held = {}
            for hexed in epoch["proposals"]:
                message = parse_message(unhex(hexed), PublicMessage)
                group.authenticate(message)
                ref = suite.ref_hash(b"MLS 1.0 Proposal Reference", message.authenticated)
                held[ref] = message.sender, message.content
            group = group.advance(parse_message(unhex(epoch["commit"]), PublicMessage), held).group
            group = parse(group.encoded, Group.read)
            group.verify()
        assert group.context.epoch == info.context.epoch + len(case["epochs"])
