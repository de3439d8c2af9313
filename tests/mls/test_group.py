"""Commits that RFC 9420 forbids are refused, each with its reason."""

import random

import pytest

from station.mls import credential
from station.mls.codec import opaque, parse
from station.mls.group import Group
from station.mls.messages import GroupInfo, KeyPackage, Welcome, parse_message
from station.mls.nodes import GOVERNANCE_BINDING
from station.mls.tree import Tree
from station.wire.refusal import Refusal
from tests.mls.simulated import Device, add, advance, noise, remove, set_extensions, welcome

OWNER, MEMBER, GUEST, OUTSIDER = Device(), Device(), Device(), Device()
FOUNDED, INFO = OWNER.found(b"group", {GOVERNANCE_BINDING: b"0"})
GROUP = advance(FOUNDED, OWNER.commit(FOUNDED, [add(d.key_package()) for d in (MEMBER, GUEST)]))
PSK = b"\x00\x04\x01" + opaque(b"name") + opaque(noise())
UPDATE = b"\x00\x02" + OWNER.leaf(b"\x02", opaque(b"group") + bytes(4))


def reason(action, *arguments):
    with pytest.raises(Refusal) as caught:
        action(*arguments)
    return caught.value.reason


def flipped(data, at):
    damaged = bytearray(data)
    damaged[at] ^= 1
    return bytes(damaged)


def lacking_the_binding():
    device = Device()
    device.extension_types = b""
    return device.key_package()


def with_path(**damage):
    return OWNER.commit(GROUP, path=OWNER.path(GROUP, **damage))


def pathless(*proposals):
    return OWNER.commit(GROUP, proposals, path=False)


REFUSED = {
    "signed for another's leaf": (MEMBER.commit(GROUP, index=0), "mls_signature_invalid"),
    "signed by an outsider": (OUTSIDER.commit(GROUP, index=1), "mls_signature_invalid"),
    "from a blank leaf": (OWNER.commit(GROUP, index=3, path=False), "mls_leaf_unknown"),
    "from beyond the tree": (OWNER.commit(GROUP, index=99, path=False), "mls_leaf_unknown"),
    "for an old epoch": (OWNER.commit(FOUNDED), "mls_epoch_mismatch"),
    "for another group": (OWNER.commit(OWNER.found(b"other", {})[0]), "mls_group_mismatch"),
    "cut short": (OWNER.commit(GROUP)[:-1], "mls_malformed"),
    "with bytes after it": (OWNER.commit(GROUP) + b"\x00", "mls_malformed"),
    "not a PublicMessage": (INFO, "mls_malformed"),
    "by reference": (OWNER.commit(GROUP, references=[noise()]), "unsupported_feature"),
    "an external init": (pathless(b"\x00\x06" + opaque(noise())), "unsupported_feature"),
    "a custom proposal": (pathless(b"\xf0\x00\x00"), "unsupported_feature"),
    "empty, with no path": (pathless(), "mls_path_required"),
    "a removal with no path": (pathless(remove(1)), "mls_path_required"),
    "new rules with no path": (pathless(set_extensions({5: b"\x00"})), "mls_path_required"),
    "removing itself": (pathless(remove(0)), "mls_proposals_invalid"),
    "updating itself": (pathless(UPDATE), "mls_proposals_invalid"),
    "removing twice": (pathless(remove(1), remove(1)), "mls_proposals_invalid"),
    "removing nobody": (pathless(remove(3)), "mls_leaf_unknown"),
    "extensions twice": (pathless(*[set_extensions({})] * 2), "mls_proposals_invalid"),
    "a pre-shared key twice": (pathless(PSK, PSK), "mls_proposals_invalid"),
    "adding a member again": (pathless(add(MEMBER.key_package())), "mls_key_reused"),
    "a forged package": (
        pathless(add(flipped(OUTSIDER.key_package(), 9))),
        "mls_signature_invalid",
    ),
    "an incapable newcomer": (pathless(add(lacking_the_binding())), "mls_capability_missing"),
    "a rule that members lack": (
        OWNER.commit(GROUP, [set_extensions({0xF000: b""})]),
        "mls_capability_missing",
    ),
    "a path that skips a member": (with_path(short=1), "mls_path_invalid"),
    "a path not vouched for": (with_path(parent_hash=noise()), "mls_parent_hash_invalid"),
    "a path that repeats a key": (with_path(keys=[noise()] * 2), "mls_key_reused"),
    "a path with a member's key": (
        with_path(keys=[noise(), GROUP.tree.leaf(1).encryption_key]),
        "mls_key_reused",
    ),
    "a path signed for another leaf": (with_path(index=1), "mls_signature_invalid"),
    "a path with a package's leaf": (
        OWNER.commit(GROUP, path=OWNER.leaf() + b"\x00"),
        "mls_leaf_invalid",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_commit_is_refused_and_changes_nothing(name):
    commit, expected = REFUSED[name]
    before = GROUP.encoded
    assert reason(advance, GROUP, commit) == expected
    assert (GROUP.encoded, GROUP.tree.root_hash()) == (before, GROUP.context.tree_hash)


def test_damage_to_any_signed_byte_is_refused():
    commit = OWNER.commit(GROUP, [remove(2)])
    tags = 2 * len(opaque(noise()))
    assert all(reason(advance, GROUP, flipped(commit, at)) for at in range(len(commit) - tags))


def test_moving_only_the_binding_needs_no_path():
    moved = advance(GROUP, pathless(set_extensions({GOVERNANCE_BINDING: b"1"}), PSK))
    assert moved.context.extensions == {GOVERNANCE_BINDING: b"1"}


def test_any_history_leaves_a_tree_that_a_newcomer_would_accept():
    chance, group, devices = random.Random(1), FOUNDED, [OWNER]
    for _ in range(60):
        committer = devices.pop(chance.randrange(len(devices)))
        leaving = [device for device in devices if chance.random() < 0.15]
        joining = [Device() for _ in range(chance.choice([0, 0, 1, 4]))]
        proposals = [remove(device.index_in(group)) for device in leaving]
        proposals += [add(device.key_package()) for device in joining]
        path = bool(leaving) or not joining or chance.random() < 0.5
        group = advance(group, committer.commit(group, proposals, path=path))
        devices = [committer, *joining, *(device for device in devices if device not in leaving)]
        reloaded = parse(group.encoded, Group.read)
        reloaded.verify()
        assert len(list(reloaded.tree.leaves())) == len(devices)


def test_a_group_opens_only_with_its_own_tree_and_signature():
    info = parse_message(INFO, GroupInfo)
    assert Group.open(info, FOUNDED.tree).encoded == FOUNDED.encoded
    assert reason(Group.open, info, GROUP.tree) == "mls_tree_invalid"
    forged = parse_message(flipped(INFO, -1), GroupInfo)
    assert reason(Group.open, forged, FOUNDED.tree) == "mls_signature_invalid"


def test_a_tree_with_a_planted_parent_key_is_refused():
    root_key = GROUP.tree.encryption_keys()[3]
    planted = parse(GROUP.tree.encoded.replace(root_key, noise()), Tree.read)
    assert reason(planted.verify, b"group") == "mls_parent_hash_invalid"


def test_a_credential_counts_only_with_its_principals_endorsement():
    assert credential.verify(GROUP.tree.leaf(1)) == (MEMBER.owner.id, MEMBER.id)
    for identity in (MEMBER.identity, b"someone", b"a#b#c", "é##".encode()):
        impostor = Device()
        impostor.identity = identity
        leaf = parse_message(impostor.key_package(), KeyPackage).leaf
        assert reason(credential.verify, leaf) == "mls_credential_invalid"


def test_a_welcome_splits_by_recipient():
    whole = parse_message(welcome(MEMBER.key_package(), GUEST.key_package()), Welcome)
    for ref, secrets in whole.secrets.items():
        part = parse_message(whole.message_for(ref), Welcome)
        assert part == Welcome({ref: secrets}, whole.encrypted_group_info)
