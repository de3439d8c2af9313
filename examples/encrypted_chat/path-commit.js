// A Commit with an update path and new group extensions, as every Arkret update or removal is.
//
// ts-mls 1.6's createCommit encrypts the path under the old extensions, where RFC 9420 (12.4.1)
// and its own receiving side use the new ones. So this takes the same steps from its parts.

import { emptyPskIndex } from "ts-mls";
import { applyProposals, nextEpochContext } from "ts-mls/clientState.js";
import { createConfirmationTag, createContentCommitSignature } from "ts-mls/framedContent.js";
import { initializeEpoch } from "ts-mls/keySchedule.js";
import { protectPublicMessage } from "ts-mls/messageProtectionPublic.js";
import { getCommitSecret, pathToPathSecrets } from "ts-mls/pathSecrets.js";
import { mergePrivateKeyPaths, toPrivateKeyPath, updateLeafKey } from "ts-mls/privateKeyPath.js";
import { createSecretTree } from "ts-mls/secretTree.js";
import { treeHashRoot } from "ts-mls/treeHash.js";
import { leafWidth } from "ts-mls/treemath.js";
import { createUpdatePath } from "ts-mls/updatePath.js";

const wireformat = "mls_public_message";

export async function commitWithPath(state, inline, suite) {
  const { groupContext, keySchedule, privatePath, signaturePrivateKey } = state;
  const { leafIndex } = privatePath;
  const proposals = inline.map((proposal) => ({ proposalOrRefType: "proposal", proposal }));
  const applied = await applyProposals(state, proposals, leafIndex, emptyPskIndex, true, suite);
  const provisional = { ...groupContext, extensions: applied.additionalResult.extensions };
  const [tree, path, secrets, leafKey] = await createUpdatePath(
    applied.tree,
    leafIndex,
    provisional,
    signaturePrivateKey,
    suite,
  );
  const { signature, framedContent: content } = await createContentCommitSignature(
    groupContext,
    wireformat,
    { proposals, path },
    { senderType: "member", leafIndex },
    new Uint8Array(),
    signaturePrivateKey,
    suite.signature,
  );

  const treeHash = await treeHashRoot(tree, suite.hash);
  const next = await nextEpochContext(
    provisional,
    wireformat,
    content,
    signature,
    treeHash,
    state.confirmationTag,
    suite.hash,
  );
  const top = secrets.at(-1); // A member left alone has no path, and shares its secret with nobody.
  const commitSecret = top
    ? await getCommitSecret(tree, top.nodeIndex, top.secret, suite.kdf)
    : suite.rng.randomBytes(suite.kdf.size);
  const epoch = await initializeEpoch(
    keySchedule.initSecret,
    commitSecret,
    next,
    applied.pskSecret,
    suite.kdf,
  );
  const confirmationTag = await createConfirmationTag(
    epoch.keySchedule.confirmationKey,
    next.confirmedTranscriptHash,
    suite.hash,
  );
  const auth = { contentType: "commit", signature, confirmationTag };

  return {
    publicMessage: await protectPublicMessage(
      keySchedule.membershipKey,
      groupContext,
      { wireformat, content, auth },
      suite,
    ),
    newState: {
      ...state,
      groupContext: next,
      ratchetTree: tree,
      confirmationTag,
      keySchedule: epoch.keySchedule,
      secretTree: await createSecretTree(leafWidth(tree.length), epoch.encryptionSecret, suite.kdf),
      privatePath: mergePrivateKeyPaths(
        updateLeafKey(privatePath, await suite.hpke.exportPrivateKey(leafKey)),
        await toPrivateKeyPath(pathToPathSecrets(secrets), leafIndex, suite),
      ),
    },
  };
}
