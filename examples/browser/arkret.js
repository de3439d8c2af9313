// Enough of Arkret to sign in, create a Realm and commit messages, with only WebCrypto and fetch.

const utf8 = (text) => new TextEncoder().encode(text);
const random = (length) => crypto.getRandomValues(new Uint8Array(length));
const hex = (bytes) => [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
const b64 = (bytes) =>
  btoa(String.fromCharCode(...bytes)).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

/** RFC 8785. JavaScript sorts and spells as it asks, so only the order of keys needs doing. */
function canonical(value) {
  if (Array.isArray(value)) return `[${value.map(canonical)}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  return `{${Object.keys(value).sort().map((key) => `${JSON.stringify(key)}:${canonical(value[key])}`)}}`;
}

/** The Station refuses text that is not in NFC, and never repairs what is signed. */
const clean = (text) => text.toWellFormed().replaceAll("\ufeff", "").normalize("NFC");

function keyName(publicKey) {
  const alphabet = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";
  let digits = "";
  for (let rest = BigInt(`0xed01${hex(publicKey)}`); rest; rest /= 58n) {
    digits = alphabet[rest % 58n] + digits;
  }
  return `z${digits}`;
}

function uuid7() {
  const time = Date.now().toString(16).padStart(12, "0");
  return `${time.slice(0, 8)}-${time.slice(8)}-7${crypto.randomUUID().slice(15)}`;
}

/** An object's ID is that of the Event that created it, under another prefix. */
const idOf = (kind, event) => event.event_id.replace("event", kind);

export class Client {
  /** Make a key, which cannot be read out of the browser, and sign in with it. */
  static async open(url) {
    const client = new Client();
    client.url = url.replace(/\/$/, "");
    client.keys = await crypto.subtle.generateKey("Ed25519", false, ["sign", "verify"]);
    client.publicKey = new Uint8Array(await crypto.subtle.exportKey("raw", client.keys.publicKey));
    client.name = keyName(client.publicKey);
    client.stationId = (await client.call("GET", "/_arkret/describe")).service_id;
    const account_id = { principal_id: `ak:did_core:key:${client.name}`, station_id: client.stationId };
    client.actor = { kind: "account", account_id };
    await client.signIn();
    return client;
  }

  async call(method, path, body, headers = {}) {
    if (this.token) headers.Authorization = `Bearer ${this.token}`;
    if (body) headers["Content-Type"] = "application/json";
    const response = await fetch(this.url + path, { method, headers, body: JSON.stringify(body) });
    const answer = await response.json();
    if (!response.ok) throw Object.assign(new Error(answer.detail), { problem: answer });
    return answer;
  }

  async signature(text) {
    return b64(new Uint8Array(await crypto.subtle.sign("Ed25519", this.keys.privateKey, utf8(text))));
  }

  async signIn() {
    const htu = `${this.url}/_station/sessions`;
    const nonce = (await fetch(htu, { method: "POST" })).headers.get("DPoP-Nonce");
    const header = { typ: "dpop+jwt", alg: "Ed25519", jwk: { kty: "OKP", crv: "Ed25519", x: b64(this.publicKey) } };
    const claims = { jti: crypto.randomUUID(), iat: Math.floor(Date.now() / 1000), htm: "POST", htu, nonce };
    const signed = [header, claims].map((part) => b64(utf8(canonical(part)))).join(".");
    const proof = `${signed}.${await this.signature(signed)}`;
    this.token = (await this.call("POST", "/_station/sessions", undefined, { DPoP: proof })).token;
  }

  /** Make an Event. Only `ak.realm.create` has no `realm_id`. */
  async sign(kind, realm_id, payload, created_at = new Date().toISOString()) {
    const scope = realm_id
      ? { realm_id, scope_ref: { kind: "realm", realm_id } }
      : { scope_ref: { kind: "realm_genesis" } };
    const content = { kind, ...scope, actor_id: this.actor, created_at, payload };
    const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", utf8(canonical(content))));
    const proof = {
      created_at,
      event_digest: `sha256:${hex(hash)}`,
      verification_method: `did:key:${this.name}#${this.name}`,
    };
    const header = b64(utf8('{"alg":"Ed25519"}'));
    const binding = { ...proof, context: "ak.event_proof.v1", actor_id: this.actor };
    const jws = `${header}..${await this.signature(`${header}.${b64(utf8(canonical(binding)))}`)}`;
    return {
      ...content,
      event_id: `ak:event:${b64([0x01, ...hash])}`,
      producer_proof: { ...proof, kind: "detached_jws", jws },
    };
  }

  submit(body) {
    return this.call("POST", "/_arkret/self/events", body);
  }

  /** Create a Realm, and the Strand that its messages go in. */
  async createRealm(title) {
    const history = "all_history_for_current_members";
    const genesis = await this.sign("ak.realm.create", null, {
      object: {
        schema: "ak.schema.realm_genesis.v1",
        purpose: "collaboration",
        genesis_salt: b64(random(32)),
        trust_domain: "ak:trust_domain:station",
        security_class: "standard",
        governance_station_id: this.stationId,
        initial_join_rule: "invite",
        initial_history_access: history,
        initial_discoverability: "invite_only",
      },
    });
    const realm_id = idOf("realm", genesis);
    const rest = Object.entries({
      "ak.realm.profile": { schema: "ak.schema.realm_profile.v1", title: clean(title) },
      "ak.realm.policy_bundle": { policy_revision: 1, federation_policy: "restricted" },
      "ak.realm.join_rule": { value: "invite" },
      "ak.realm.history_access": { from: null, to: history },
      "ak.realm.discovery": { value: { discoverability: "invite_only" } },
      "ak.member.state": { member_id: this.actor, membership: "join" },
    }).map(([kind, payload]) => this.sign(kind, realm_id, payload));
    const events = [genesis, ...(await Promise.all(rest))].map((event) => ({ event }));
    await this.submit({ unit_kind: "ordinary_realm_bootstrap", idempotency_key: uuid7(), events });

    const created_at = new Date().toISOString();
    const object = {
      schema: "ak.schema.strand.v1",
      realm_id,
      created_by: this.actor,
      created_at,
      metadata: { title: "General" },
      tracks: { discussion: { is_primary: true } },
    };
    const strand = await this.sign("ak.strand.create", realm_id, { object }, created_at);
    await this.submit({ event: strand });
    return { realm_id, strand_id: idOf("strand", strand) };
  }

  /** Commit a message, and return its Commit. The salt keeps two equal messages distinct. */
  async send({ realm_id, strand_id }, text) {
    const event = await this.sign("ak.message.create", realm_id, {
      strand_id,
      track_name: "discussion",
      content: { kind: "ak.content.text", body: clean(text) },
      metadata: { fields: { salt: b64(random(16)) } },
    });
    return (await this.submit({ event })).commit;
  }

  /** The messages among the latest Commits, oldest first. It trusts the Station: nothing is verified. */
  async messages({ realm_id }) {
    const request = { realm_id, stream_ref: { kind: "realm", realm_id }, before_position: null, limit: 100 };
    const page = await this.call("POST", "/_arkret/self/streams/scan", request);
    return page.committed_events.filter(({ event }) => event?.kind === "ak.message.create").reverse();
  }
}
