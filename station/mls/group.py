"""A group's public state, and how a Commit moves it to the next epoch (RFC 9420 section 12)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from station.mls import suite
from station.mls.codec import Reader, opaque
from station.mls.errors import malformed, unsupported
from station.mls.messages import GroupContext, GroupInfo, PublicMessage
from station.mls.nodes import (
    GOVERNANCE_BINDING,
    Extensions,
    KeyPackage,
    LeafNode,
    Requirements,
    Source,
)
from station.mls.proposals import (
    Add,
    Commit,
    GroupContextExtensions,
    PreSharedKey,
    Proposal,
    Remove,
    Update,
    UpdatePath,
)
from station.mls.tree import Tree
from station.wire.refusal import precondition

# Proposal reference -> the leaf that proposed it, and the proposal.
Held = Mapping[bytes, tuple[int, Proposal]]


@dataclass(frozen=True, slots=True)
class Group:
    """Everything that an outsider can know of one epoch. `tree` is never changed in place."""

    context: GroupContext
    confirmation_tag: bytes
    tree: Tree

    @classmethod
    def open(cls, info: GroupInfo, tree: Tree) -> Group:
        """Start following a group from a member's signed description of it."""
        key = tree.leaf(info.signer).signature_key
        suite.verify(key, "GroupInfoTBS", info.signed, info.signature, "the GroupInfo")
        group = cls(info.context, info.confirmation_tag, tree)
        group.verify()
        return group

    @classmethod
    def read(cls, reader: Reader) -> Group:
        return cls(GroupContext.read(reader), reader.opaque(), Tree.read(reader))

    @property
    def encoded(self) -> bytes:
        return self.context.encoded + opaque(self.confirmation_tag) + self.tree.encoded

    def verify(self) -> None:
        """Check a state that came from elsewhere. It costs a signature check for each member."""
        if self.tree.root_hash() != self.context.tree_hash:
            raise precondition(
                "mls_tree_invalid", "the tree's hash is not the one in the GroupContext"
            )
        self.tree.verify(self.context.group_id)
        required = Requirements.of(self.context.extensions)
        for _, leaf in self.tree.leaves():
            leaf.check_capabilities(required)

    def authenticate(self, message: PublicMessage) -> LeafNode:
        """Check that a member sent `message` in this epoch, and return that member's leaf."""
        if message.group_id != self.context.group_id:
            raise precondition("mls_group_mismatch", "the MLS message belongs to another group")
        if message.epoch != self.context.epoch:
            raise precondition(
                "mls_epoch_mismatch",
                f"the MLS message is for epoch {message.epoch}, not {self.context.epoch}",
            )
        sender = self.tree.leaf(message.sender)
        message.verify(sender.signature_key, self.context)
        return sender

    def advance(self, message: PublicMessage, held: Held = frozendict()) -> Transition:
        """Verify and apply a Commit. It may cite only the proposals in `held`."""
        commit = message.content
        if not isinstance(commit, Commit):
            raise malformed("the message is not a Commit")
        sender = self.authenticate(message)
        changes = _Changes(self, message.sender)
        for item in commit.proposals:
            if not isinstance(item, bytes):
                changes.take(message.sender, item)
            elif item in held:
                changes.take(*held[item])
            else:
                raise unsupported("a proposal by reference; put it inline in the Commit")
        tree = changes.apply(commit)
        interim = suite.digest(
            self.context.confirmed_transcript_hash + opaque(self.confirmation_tag)
        )
        context = GroupContext(
            self.context.group_id,
            self.context.epoch + 1,
            tree.root_hash(),
            suite.digest(interim + message.authenticated),
            changes.next_extensions,
        )
        return Transition(Group(context, message.confirmation_tag, tree), sender, changes.adds)


@dataclass(frozen=True, slots=True)
class Transition:
    group: Group  # The next epoch.
    sender: LeafNode  # The committer's leaf as it was before the Commit.
    added: Sequence[KeyPackage]


def _bad_proposals(detail: str) -> Exception:
    return precondition("mls_proposals_invalid", detail)


@dataclass(slots=True)
class _Changes:
    """One Commit's proposals, checked as a list (section 12.2) and applied in order of type."""

    group: Group
    committer: int
    adds: list[KeyPackage] = field(default_factory=list)
    replaced: dict[int, LeafNode | None] = field(default_factory=dict)  # None is a removal.
    pre_shared_keys: set[PreSharedKey] = field(default_factory=set)
    extensions: Extensions | None = None

    @property
    def next_extensions(self) -> Extensions:
        return self.group.context.extensions if self.extensions is None else self.extensions

    def take(self, proposer: int, proposal: Proposal) -> None:
        match proposal:
            case Add(key_package):
                key_package.verify()
                self.adds.append(key_package)
            case Update(leaf):
                self._replace(proposer, leaf)
                self._check_new_leaf(proposer, leaf, Source.UPDATE)
            case Remove(removed):
                self._replace(removed, None)
            case PreSharedKey():
                if proposal in self.pre_shared_keys or len(proposal.nonce) != suite.HASH_SIZE:
                    raise _bad_proposals("a pre-shared key is repeated or has a bad nonce")
                self.pre_shared_keys.add(proposal)
            case GroupContextExtensions(extensions):
                if self.extensions is not None:
                    raise _bad_proposals("the Commit sets the group's extensions twice")
                self.extensions = extensions
            case _:
                raise unsupported(f"the {type(proposal).__name__} proposal")

    def apply(self, commit: Commit) -> Tree:
        tree = self.group.tree.copy()
        updated = {index: leaf for index, leaf in self.replaced.items() if leaf is not None}
        for index, leaf in updated.items():
            tree.replace(index, leaf)
        tree.remove([index for index in self.replaced if index not in updated])
        added = tree.add([key_package.leaf for key_package in self.adds])
        if commit.path is not None:
            self._merge_path(tree, commit.path, added)
        elif not commit.proposals or self.replaced or self._changes_rules():
            raise precondition("mls_path_required", "this Commit must have an update path")
        tree.check_unique_keys()

        required = Requirements.of(self.next_extensions)
        unchecked = [self.committer, *updated, *added]
        if required != Requirements.of(self.group.context.extensions):
            unchecked = [index for index, _ in tree.leaves()]
        for index in unchecked:
            tree.leaf(index).check_capabilities(required)
        return tree

    def _changes_rules(self) -> bool:
        # RFC 9420 wants a path with any GroupContextExtensions proposal. Every Arkret Commit has
        # one, to move the binding on, and ts-mls sends no path for it; that alone is let through.
        ignored = {GOVERNANCE_BINDING: b""}
        return {**self.next_extensions, **ignored} != {**self.group.context.extensions, **ignored}

    def _replace(self, index: int, leaf: LeafNode | None) -> None:
        self.group.tree.leaf(index)
        if index == self.committer:
            raise _bad_proposals("a committer cannot remove itself, and updates itself by its path")
        if index in self.replaced:
            raise _bad_proposals(f"two proposals change leaf {index}")
        self.replaced[index] = leaf

    def _check_new_leaf(self, index: int, leaf: LeafNode, source: Source) -> None:
        if leaf.source != source:
            raise precondition(
                "mls_leaf_invalid", f"the leaf must have source {source.name.lower()}"
            )
        if leaf.encryption_key == self.group.tree.leaf(index).encryption_key:
            raise precondition("mls_key_reused", "an updated leaf must have a new encryption key")
        leaf.verify(self.group.context.group_id, index)

    def _merge_path(self, tree: Tree, path: UpdatePath, added: Sequence[int]) -> None:
        self._check_new_leaf(self.committer, path.leaf, Source.COMMIT)
        keys = [node.encryption_key for node in path.nodes]
        if not {path.leaf.encryption_key, *keys}.isdisjoint(tree.encryption_keys()):
            raise precondition(
                "mls_key_reused", "the update path has a key that is already in the tree"
            )
        # New members get their path secret in the Welcome; everyone else needs a ciphertext.
        welcomed = {2 * index for index in added}
        wanted = [len(set(others) - welcomed) for _, others in tree.filtered_path(self.committer)]
        if [len(node.ciphertexts) for node in path.nodes] != wanted:
            raise precondition(
                "mls_path_invalid", "the update path does not reach every other member"
            )
        tree.replace(self.committer, path.leaf)
        if tree.set_path(self.committer, keys) != path.leaf.parent_hash:
            raise precondition(
                "mls_parent_hash_invalid", "the new leaf does not vouch for its path"
            )
