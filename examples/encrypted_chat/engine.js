// One device's MLS secrets, kept by ts-mls. It reads one JSON request a line on standard input
// and answers each on standard output, with bytes as base64url. It never talks to the Station.

import { createInterface } from "node:readline";
import * as mls from "ts-mls";
import { defaultClientConfig } from "ts-mls/clientConfig.js";
import { createGroupInfo } from "ts-mls/createCommit.js";
import { makeKeyPackageRef } from "ts-mls/keyPackage.js";
import { encodeRatchetTree } from "ts-mls/ratchetTree.js";
import { commitWithPath } from "./path-commit.js";

const BINDING = 0xf1c0;
const BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";

const suite = await mls.getCiphersuiteImpl(
  mls.getCiphersuiteFromName("MLS_128_DHKEMX25519_AES128GCM_SHA256_Ed25519"),
);
const signer = await suite.signature.keygen();
const config = { ...defaultClientConfig, authService: { validateCredential } };
const unused = new Map(); // KeyPackages by reference, with their private keys.
let group;
let pending; // The state after our own Commit, until the Station has admitted it.

const bytes = (text) => new Uint8Array(Buffer.from(text, "base64url"));
const text = (data) => Buffer.from(data).toString("base64url");
const encode = (wireformat, body) =>
  text(mls.encodeMlsMessage({ version: "mls10", wireformat, ...body }));
const decode = (message) => mls.decodeMlsMessage(bytes(message), 0)[0];
const bound = (binding) => [{ extensionType: BINDING, extensionData: bytes(binding) }];
const fields = (credential) => Buffer.from(credential.identity).toString().split("#");
const members = () =>
  group.ratchetTree.flatMap((node, at) =>
    node?.nodeType === "leaf" ? [{ leaf: at / 2, principal: fields(node.leaf.credential)[0] }] : [],
  );

// A credential carries its principal's signature, so the Station can't slip in a key of its own.
function validateCredential(credential, signatureKey) {
  const [principal, device, endorsement] = fields(credential);
  const digits = [...principal.slice("ak:did_core:key:z".length)];
  const number = digits.reduce((sum, digit) => sum * 58n + BigInt(BASE58.indexOf(digit)), 0n);
  const key = Buffer.from(number.toString(16), "hex").subarray(2);
  const label = Buffer.from(`ak.x_station.mls_credential.v1\n${device}\n`);
  return suite.signature.verify(key, Buffer.concat([label, signatureKey]), bytes(endorsement));
}

function newKeyPackage(identity) {
  const credential = { credentialType: "basic", identity: bytes(identity) };
  const capabilities = { ...mls.defaultCapabilities(), extensions: [BINDING] };
  return mls.generateKeyPackageWithKey(
    credential,
    capabilities,
    mls.defaultLifetime,
    [],
    signer,
    suite,
  );
}

const operations = {
  signature_key: () => ({ signature_key: text(signer.publicKey) }),

  async key_package({ identity }) {
    const pair = await newKeyPackage(identity);
    unused.set(text(await makeKeyPackageRef(pair.publicPackage, suite.hash)), pair);
    return { key_package: encode("mls_key_package", { keyPackage: pair.publicPackage }) };
  },

  async create({ identity, group_id, binding }) {
    const { publicPackage, privatePackage } = await newKeyPackage(identity);
    const id = bytes(group_id);
    group = await mls.createGroup(id, publicPackage, privatePackage, bound(binding), suite, config);
    const groupInfo = await createGroupInfo(
      group.groupContext,
      group.confirmationTag,
      group,
      [],
      suite,
    );
    const tree = text(encodeRatchetTree(group.ratchetTree));
    return { group_info: encode("mls_group_info", { groupInfo }), tree };
  },

  async add({ binding, key_packages }) {
    const adds = key_packages.map((each) => ({
      proposalType: "add",
      add: { keyPackage: decode(each).keyPackage },
    }));
    const { newState, commit, welcome } = await mls.createCommit(
      { state: group, cipherSuite: suite },
      {
        extraProposals: [...adds, rebind(binding)],
        wireAsPublicMessage: true,
        ratchetTreeExtension: true,
      },
    );
    pending = newState;
    return {
      commit: encode("mls_public_message", commit),
      welcome: encode("mls_welcome", { welcome }),
    };
  },

  // Replace our own keys, and take out every device of these principals.
  async update({ binding, remove }) {
    const removals = members()
      .filter(({ principal }) => remove.includes(principal))
      .map(({ leaf }) => ({ proposalType: "remove", remove: { removed: leaf } }));
    const { newState, publicMessage } = await commitWithPath(
      group,
      [...removals, rebind(binding)],
      suite,
    );
    pending = newState;
    return { commit: encode("mls_public_message", { publicMessage }) };
  },

  confirm() {
    [group, pending] = [pending, undefined];
  },

  async join({ welcome: message, group_id }) {
    const { welcome } = decode(message);
    const ref = text(welcome.secrets[0].newMember);
    const { publicPackage, privatePackage } = unused.get(ref);
    const joined = await mls.joinGroup(
      welcome,
      publicPackage,
      privatePackage,
      mls.emptyPskIndex,
      suite,
      undefined,
      undefined,
      config,
    );
    if (text(joined.groupContext.groupId) !== group_id) throw new Error("another group's Welcome");
    group = joined;
    unused.delete(ref);
  },

  async encrypt({ plaintext }) {
    const { newState, privateMessage } = await mls.createApplicationMessage(
      group,
      bytes(plaintext),
      suite,
    );
    group = newState;
    return { ciphertext: encode("mls_private_message", { privateMessage }) };
  },

  // Another member's Commit.
  async follow({ commit }) {
    await receive(commit, "newState");
  },

  async decrypt({ message }) {
    return { plaintext: text((await receive(message, "applicationMessage")).message) };
  },

  state: () => ({
    epoch: Number(group.groupContext.epoch),
    tree_hash: text(group.groupContext.treeHash),
    transcript_hash: text(group.groupContext.confirmedTranscriptHash),
    members: members().map(({ principal }) => principal),
  }),
};

// A Commit dressed as a message has not been through the Station's checks, so it must not count.
async function receive(message, kind) {
  const { emptyPskIndex, acceptAll } = mls;
  const result = await mls.processMessage(decode(message), group, emptyPskIndex, acceptAll, suite);
  if (result.kind !== kind) throw new Error(`expected ${kind}, and got ${result.kind}`);
  group = result.newState;
  return result;
}

function rebind(binding) {
  return {
    proposalType: "group_context_extensions",
    groupContextExtensions: { extensions: bound(binding) },
  };
}

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  try {
    console.log(JSON.stringify((await operations[request.operation](request)) ?? {}));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
