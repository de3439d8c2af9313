// Asks the Station for its counters and holdings, and only while the page is in view.

import { Plot } from "./plot.js";
import { bar, bytes, count, element, identifier, keys, millis, plural, span } from "./show.js";

const PULSE_MS = 1000;
const HOLDINGS_MS = 5000;
const PATIENCE_MS = 10000;
const REST = 20; // A slow report is asked for less often: it gets a twentieth of the time at most.
const KINDS_SHOWN = 4;
const TINTS = { message_revision: "blue", morph: "teal", member_state: "violet", relation: "pink" };
const OTHER_TINTS = ["amber", "pink", "teal", "violet"];

const $ = (selector) => document.querySelector(selector);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const line = (...children) => element("div", "line", ...children);
const quiet = (...children) => element("span", "quiet", ...children);
const row = (...children) => element("div", "row", ...children);
const name = (...children) => element("div", "name", ...children);

const throughput = new Plot($("#throughput"), { "Commits/s": "blue", "Requests/s": "teal" }, count);
const latency = new Plot(
  $("#latency"), { "Write p50": "blue", "Write p99": "violet", "Read p99": "teal" }, millis,
);
const shedding = new Plot(
  $("#shedding"), { "Limited/s": "amber", "Overloaded/s": "red", "Failed/s": "violet" }, count,
);

/** Replace an element's content unless it is the same, which would only lose the selection. */
function fill(target, children) {
  const same = (child, index) => child.isEqualNode(target.children[index]);
  if (children.length !== target.children.length || !children.every(same)) {
    target.replaceChildren(...children);
  }
}

function list(id, rows, otherwise) {
  fill($(`#${id} .rows`), rows.length ? rows : [element("p", "empty", otherwise)]);
}

function state(text, tint) {
  if ($("#state").textContent !== text) $("#state").textContent = text;
  $("#state").className = tint;
}

/** A percentile in milliseconds of what was timed between two pulses, interpolated in its bucket. */
function percentile(now, before, kind, share) {
  const counts = now.durations[kind].map((value, index) => value - before.durations[kind][index]);
  const edges = [0, ...now.duration_bounds, now.duration_bounds.at(-1)];
  let rank = share * sum(counts);
  for (const [index, inside] of counts.entries()) {
    if (inside && rank <= inside) {
      return 1000 * (edges[index] + ((edges[index + 1] - edges[index]) * rank) / inside);
    }
    rank -= inside;
  }
  return null;
}

let last = null; // The pulse before, unless there has been a break since.

function showRates(now) {
  const before = last;
  last = now;
  if (!before || now.uptime <= before.uptime) {
    for (const plot of [throughput, latency, shedding]) plot.add([]);
    return;
  }
  const rate = (read) => ((read(now) ?? 0) - (read(before) ?? 0)) / (now.uptime - before.uptime);
  throughput.add([rate((p) => p.commits), rate((p) => sum(Object.values(p.outcomes)))]);
  latency.add([["writes", 0.5], ["writes", 0.99], ["reads", 0.99]].map((of) => percentile(now, before, ...of)));
  shedding.add([
    rate((p) => p.outcomes.rate_limited),
    rate((p) => (p.outcomes.overloaded ?? 0) + p.connections.refused),
    rate((p) => p.outcomes.server_error),
  ]);
}

function gauge(id, value, most, format, note) {
  const tint = value >= 0.9 * most ? "red" : value >= 0.75 * most ? "amber" : "blue";
  const figure = name(element("span", "figure", format(value)), quiet(most ? `of ${format(most)}` : "no bound"));
  fill($(`#${id} > div`), [line(figure, quiet(note)), bar(most ? [{ value, tint }] : [], most)]);
}

function showRefusals(refusals) {
  const alike = new Map();
  for (const refusal of refusals) {
    const cause = JSON.stringify([refusal.operation, refusal.code, refusal.reason, refusal.limit]);
    alike.set(cause, [...(alike.get(cause) ?? []), refusal]);
  }
  const rows = [...alike.values()].map((group) => {
    const { at, status, code, reason, limit, about_limit, operation, peer } = group[0];
    const others = new Set(group.map(({ peer }) => peer)).size - 1;
    const tint = status >= 500 ? "red" : status === 429 ? "amber" : "";
    return row(
      line(
        element("div", "", element("span", `badge ${tint}`, status), " ", element("b", "", code), reason && ` · ${reason}`),
        quiet(group.length > 1 && `${group.length} times, last `, new Date(at).toLocaleTimeString()),
      ),
      element(
        "div", "quiet", operation, peer && " by ", peer && identifier(peer), others > 0 && ` and ${plural(others, "other")}`,
        limit && " · limit ", limit && element("code", "", limit), about_limit && `: ${about_limit}`,
      ),
    );
  });
  list("refusals", rows, "Nothing has been refused.");
}

function showPulse(now) {
  const { slots, connections, storage } = now;
  document.body.classList.remove("stale");
  state(now.trouble ?? "Live", now.trouble ? "red" : "teal");
  fill($("#identity"), [quiet(identifier(now.service_id), ` · up ${span(now.uptime)}`)]);
  showRates(now);
  gauge("slots", slots.held, slots.most, count, `${count(slots.waiting)} waiting`);
  gauge("connections", connections.open, connections.most, count, `${count(connections.parked)} subscribed or polling`);
  gauge("storage", storage.bytes, storage.most, bytes, "");
  showRefusals(now.refusals);
}

function lostPulse() {
  last = null;
  document.body.classList.add("stale");
  state("No answer: trying again", "red");
}

function capacity(realm, budget) {
  const kinds = Object.entries(realm.by_kind).sort((a, b) => b[1] - a[1]).slice(0, KINDS_SHOWN);
  const spare = OTHER_TINTS.filter((tint) => !kinds.some(([kind]) => TINTS[kind] === tint));
  const parts = kinds
    .filter(([, value]) => value >= realm.used_bytes / 100)
    .map(([label, value]) => ({ label, value, tint: TINTS[label] ?? spare.shift() }));
  parts.push({ label: "other", value: realm.used_bytes - sum(parts.map(({ value }) => value)), tint: "grey" });
  const share = realm.used_bytes / budget;
  return row(
    line(
      name(element("b", "", element("bdi", "", realm.title)), quiet(identifier(realm.realm_id))),
      realm.standing !== "governing" && element("span", `badge ${realm.standing === "mirror" ? "" : "amber"}`, realm.standing),
      quiet(plural(realm.commits, "Commit")),
      element("b", share >= 0.9 ? "badge red" : "", `${count(100 * share)}%`),
    ),
    bar(parts, budget),
    keys(parts),
  );
}

function holder(owner, largest) {
  const parts = [
    { label: "log", value: owner.log_bytes, tint: "blue" },
    { label: "Blobs", value: owner.blob_bytes, tint: "teal" },
    { label: "mail", value: owner.mail_bytes, tint: "violet" },
  ];
  return row(
    line(name(identifier(owner.owner), quiet(plural(owner.realms, "Realm"))), element("b", "", bytes(owner.bytes))),
    bar(parts, largest),
    keys(parts),
  );
}

function lag(mirror) {
  const behind = mirror.behind ? `${count(mirror.behind)} behind` : "not caught up";
  const heard = mirror.silent_ms === null ? "not heard from" : `heard ${span(mirror.silent_ms / 1000)} ago`;
  return row(
    line(
      name(element("b", "", element("bdi", "", mirror.title)), quiet(identifier(mirror.realm_id))),
      element("span", `badge ${mirror.level ? "teal" : "amber"}`, mirror.level ? "caught up" : behind),
    ),
    element(
      "div", "quiet", mirror.role === "mirror" ? "to " : "from ", identifier(mirror.peer), ` · ${heard} `,
      mirror.failure && element("span", "badge red", mirror.failure),
    ),
  );
}

let skip = 0;

function showHoldings({ realms, owners, mirrors, budget_bytes, page_rows }) {
  const none = $("#search").value ? "No Realm matches." : "No Realms yet. Try: station realm create Notes";
  list("realms", realms.items.map((realm) => capacity(realm, budget_bytes)), none);
  const range = `${skip + 1}–${skip + realms.items.length} of ${count(realms.total)}`;
  $("#page").textContent = realms.items.length ? `${range}, fullest first; each has ${bytes(budget_bytes)}` : "";
  for (const [id, to] of [["#previous", skip - page_rows], ["#next", skip + page_rows]]) {
    $(id).disabled = to < 0 || (to > skip && to >= realms.total);
    $(id).onclick = () => turnTo(to);
  }
  list("owners", owners.items.map((owner) => holder(owner, owners.items[0].bytes)), "Nothing is stored yet.");
  list("mirrors", mirrors.map(lag), "No Realm is mirrored to or from here.");
}

function lostHoldings() {
  $("#page").textContent = "The database did not answer, so these figures are old.";
}

/** Ask for a report again and again. Returns a function that asks afresh after a delay. */
function poll(url, period, show, lost) {
  let timer, turn = 0;
  async function ask() {
    if (document.hidden) return;
    const [mine, started] = [turn, performance.now()];
    const report = await fetch(url(), { signal: AbortSignal.timeout(PATIENCE_MS) })
      .then((answer) => (answer.ok ? answer.json() : null))
      .catch(() => null);
    if (mine !== turn) return;
    again(period(performance.now() - started));
    if (report) show(report);
    else lost();
  }
  function again(delay = 0) {
    turn += 1;
    clearTimeout(timer);
    timer = setTimeout(ask, delay);
  }
  document.addEventListener("visibilitychange", () => again());
  again();
  return again;
}

document.addEventListener("visibilitychange", () => (last = null));
poll(() => "ops/pulse", () => PULSE_MS, showPulse, lostPulse);
const refresh = poll(
  () => `ops/holdings?${new URLSearchParams({ search: $("#search").value.trim().normalize(), skip })}`,
  (took) => Math.max(HOLDINGS_MS, REST * took),
  showHoldings,
  lostHoldings,
);

function turnTo(row, delay = 0) {
  skip = row;
  refresh(delay);
}

$("#search").oninput = () => turnTo(0, 250);
