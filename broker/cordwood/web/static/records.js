// A topic's records: the newest, those from an offset or a time, or those with a key.

import { address, go, link } from "./address.js";
import { ask, hexOf, orFailure, topicPath } from "./broker.js";
import { byId, element, show } from "./dom.js";
import { drawHeading } from "./topic.js";
import { counted, due, moment, number, size } from "./words.js";

const RECORDS_SHOWN = 200;
const LINE_LETTERS = 200;
const FOLLOW_MS = 1000;
const DEEPEST_INDENT = 20;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|[{[]\s*[}\]]|[{}[\],:]|[^\s{}[\],:]+/g;
// Those that do not show, or that reorder the text around them.
const UNSEEN = /(?![\n\t])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;

/** The key stays out of the address, which browsers remember. */
let search = { topic: null, key: "" };
let shown = null;
let reload = () => {};

export const recordsView = {
  section: "heading records",
  restMs: () => (byId("follow").checked ? FOLLOW_MS : undefined),
  async load(at, { topic, signal, refresh }) {
    reload = refresh;
    if (search.topic !== topic.name) search = { topic: topic.name, key: "" };
    const identity = JSON.stringify([at, search]);
    const isNew = shown?.identity !== identity;
    if (isNew || shown.isPartial || byId("follow").checked) {
      const query = { topic: topic.name, partition: at.partition, offset: at.offset, time: at.time, before: at.before };
      const headers = search.key ? { "Key-Hex": /^0x([0-9a-f]{2})*$/i.test(search.key) ? search.key.slice(2) : hexOf(search.key) } : {};
      const reply = await orFailure(ask("page/records", { query, headers, signal }));
      if (!signal.aborted) shown = { identity, at, reply, isPartial: !reply.partitions?.every((each) => !each.error) };
    }
    return () => {
      show(byId("heading"), drawHeading(topic, "records"));
      if (isNew) fillForm(at, topic);
      paint();
    };
  },
};

function fillForm(at, topic) {
  byId("partition").max = topic.partitions - 1;
  byId("partition").value = at.partition ?? "";
  byId("offset").value = at.offset ?? "";
  byId("since").value = at.time < 2.5e14 ? new Date(Number(at.time)).toISOString().slice(0, 19) : "";
  byId("key").value = search.key;
}

function paint() {
  const { at, reply } = shown;
  if (reply.failure) return show(byId("rows"), element("p.error", reply.failure));
  const answered = reply.partitions.filter((each) => !each.error);
  const isForward = at.offset !== undefined || at.time !== undefined;
  const rows = answered.flatMap((each) => each.records.map((record) => ({ ...record, partition: each.partition })));
  if (answered.length > 1) rows.sort((a, b) => a.timestamp_ms - b.timestamp_ms);
  if (!isForward) rows.reverse();
  const which = `${isForward ? "first" : "last"} ${number(reply.limit)}${search.key ? " with that key" : ""}`;
  const scope = [
    `${counted(rows.length, "record")} as of ${moment(reply.now_ms)}`,
    answered.some((each) => each.records.length === reply.limit) && `: the ${which}${reply.partitions.length > 1 ? " of each partition" : ""}`,
    rows.length > RECORDS_SHOWN && `, of which ${RECORDS_SHOWN} are shown`,
  ];
  show(
    byId("rows"),
    element(".scope", element("p.quiet", scope, "."), reply.partitions.length === 1 && rows.length > 0 && drawSteps(at, answered[0], reply.limit)),
    reply.partitions.filter((each) => each.error).slice(0, 3).map((each) => element("p.error", `Partition ${each.partition} is left out. ${each.message}`)),
    rows.length > 0 && element(".record-line.quiet", { "aria-hidden": "true" }, ["Offset", "Time, UTC", "Key", "Value", "Goes"].map((each) => element("span", each))),
    rows.slice(0, RECORDS_SHOWN).map((each) => drawRecord(each, reply)),
  );
}

function drawSteps({ topic, view }, { partition, records, start_offset: start, end_offset: end }) {
  const step = (name, fields) => element("a", { href: link({ topic, view, partition, ...fields }), "data-key": name }, name);
  const [first, next] = [records[0].offset, records.at(-1).offset + 1];
  return [first > start && step("‹ Older", { before: first }), next < end && step("Newer ›", { offset: next })];
}

function drawRecord(record, { now_ms: nowMs, partitions }) {
  const { fate, partition, offset } = record;
  const goes = !fate ? "open to see" : fate.removal_at_ms === null ? "not due" : due(fate.removal_at_ms, nowMs);
  const part = (name, ...content) => [element("dt", name), element("dd", content)];
  const hidden = record.header_count - record.headers.length;
  return element(
    "details.record",
    { "data-key": `${partition} ${offset}` },
    element(
      "summary.record-line",
      element("span.quiet", partitions.length > 1 ? `${partition} · ${offset}` : String(offset)),
      element("time.quiet", record.timestamp_ms === null ? "none" : moment(record.timestamp_ms).replace(" UTC", "")),
      drawLine(record.key, "no key"),
      drawLine(record.value, record.key ? "tombstone" : "null"),
      element("span.goes", { title: fate?.message ?? null }, fate?.kind === "aborted" && element("span.badge.bad", "aborted"), goes),
    ),
    element(
      "dl",
      part("Goes", element("p.why-goes", fate?.message ?? "Working it out…")),
      part("Key", drawBytes(record.key)),
      part("Value", drawBytes(record.value)),
      record.headers.length > 0 && part("Headers", record.headers.map(([name, value]) => element(".header", element("bdi", visible(name)), drawBytes(value))), hidden > 0 && `${number(hidden)} more`),
    ),
  );
}

const visible = (text) => text.replace(UNSEEN, (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** Null unless it is UTF-8 that a person could have written. */
function textOf({ hex, size: whole }) {
  const bytes = Uint8Array.from(hex.match(/../g) ?? [], (each) => parseInt(each, 16));
  try {
    return bytes.includes(0) ? null : new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, { stream: bytes.length < whole });
  } catch {
    return null;
  }
}

function drawLine(data, absent) {
  if (!data?.size) return element("i.quiet", data ? "empty" : absent);
  return element("code", visible((textOf(data) ?? `0x${data.hex}`).slice(0, LINE_LETTERS)));
}

function drawBytes(data) {
  if (!data?.size) return element("i.quiet", data ? "empty" : "null");
  const [text, known] = [textOf(data), data.hex.length / 2];
  const remark = [text === null && "Not text, so in hex.", known < data.size && `The first ${size(known)} of ${size(data.size)}.`];
  return [element("pre", text === null ? data.hex.replace(/../g, "$& ") : (drawJson(text) ?? visible(text))), element("span.quiet", remark.filter(Boolean).join(" "))];
}

/** From its tokens, since parsing would round long numbers and drop repeated names. */
function drawJson(text) {
  try {
    if (typeof JSON.parse(text) !== "object") return null;
  } catch {
    return null;
  }
  let depth = 0;
  const newLine = (step) => `\n${"  ".repeat(Math.min(DEEPEST_INDENT, (depth += step)))}`;
  return text.match(JSON_TOKEN).map((token, at, tokens) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === "," || token === ":") return token + (token === "," ? newLine(0) : " ");
    return element(`span.${tokens[at + 1] === ":" ? "json-name" : token.startsWith('"') ? "json-text" : "json-other"}`, visible(token));
  });
}

async function explainIfOpen({ target }) {
  const [partition, offset] = target.dataset.key.split(" ").map(Number);
  const record = shown.reply.partitions.find((each) => each.partition === partition).records.find((each) => each.offset === offset);
  if (!target.open || record.fate) return;
  const told = await orFailure(ask(`${topicPath(shown.at.topic)}/explain`, { query: { partition, offset } }));
  if (told.failure) return show(target.querySelector(".why-goes"), told.failure);
  record.fate = told;
  paint();
}

function seek(fields) {
  const { topic, view } = address();
  const wanted = { topic, view, partition: byId("partition").value, ...fields };
  search = { topic, key: byId("key").value };
  if (shown) shown.identity = null;
  if (link(wanted) === location.hash) reload();
  else go(wanted);
}

byId("rows").addEventListener("toggle", explainIfOpen, true);
byId("seek").addEventListener("submit", (event) => {
  event.preventDefault();
  const [offset, since] = [byId("offset").value, byId("since").value];
  byId("follow").checked &&= !offset && !since;
  seek({ offset, time: since && Math.max(0, Date.parse(`${since}Z`)) });
});
byId("offset").addEventListener("input", () => (byId("since").value = ""));
byId("since").addEventListener("input", () => (byId("offset").value = ""));
byId("follow").addEventListener("change", ({ target }) => target.checked && seek({}));
