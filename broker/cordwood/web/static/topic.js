// A topic's heading, its settings and warnings, its timeline and its history.

import { address, go, link } from "./address.js";
import { ask, topicPath } from "./broker.js";
import { drawCommand, drawNote, topicOption } from "./commands.js";
import { byId, element, figure, show } from "./dom.js";
import { drawLegend, drawTimeline, moveAlongTrack } from "./timeline.js";
import { policyOf, WhatIf } from "./whatif.js";
import { counted, due, isEndless, knownSize, moment, number, relative, size, span } from "./words.js";

const PARTITIONS_SHOWN = 12;
const HISTORY_STEP = 30;
const SOURCES = {
  DYNAMIC_TOPIC_CONFIG: "set on the topic",
  DYNAMIC_BROKER_CONFIG: "set on the broker",
  DYNAMIC_DEFAULT_BROKER_CONFIG: "set for all brokers",
  STATIC_BROKER_CONFIG: "set at start-up",
  DEFAULT_CONFIG: "the default",
};

let shown = null;
let allGroups = false;
let historyLimit = HISTORY_STEP;
let reload = () => {};
const whatIf = new WhatIf(paintTimeline);

export const topicView = {
  section: "heading topic",
  expire: () => whatIf.expire(),
  async load(_, { topic, signal, refresh }) {
    const from = firstPartition(topic);
    reload = refresh;
    const [report, survey, history, undo] = await Promise.all([
      explain(topic, from, signal),
      topic.partitions > PARTITIONS_SHOWN && ask("page/survey", { query: { topic: topic.name }, signal }),
      ask("v1/history", { query: { topic: topic.name, limit: historyLimit }, signal }),
      ask("v1/undo", { query: { topic: topic.name }, signal }),
    ]);
    return () => {
      shown = { topic, report, history, undo };
      show(byId("heading"), drawHeading(topic));
      show(byId("summary"), drawSummary(topic, report, survey ? survey.topics[0] : totalsOf(report)), drawUndoable(undo));
      show(byId("history"), drawHistory(history));
      paintPager();
      whatIf.follow(topic);
      paintTimeline();
    };
  },
};

function firstPartition({ partitions }) {
  return partitions > PARTITIONS_SHOWN ? Math.max(0, Math.min(parseInt(address().from, 10) || 0, partitions - 1)) : 0;
}

/** Of a large topic, only the partitions on show are explained. */
async function explain(topic, from, signal) {
  const path = `${topicPath(topic.name)}/explain`;
  if (topic.partitions <= PARTITIONS_SHOWN) return ask(path, { signal });
  const length = Math.min(PARTITIONS_SHOWN, topic.partitions - from);
  const reports = await Promise.all(Array.from({ length }, (_, at) => ask(path, { query: { partition: from + at }, signal })));
  const notes = new Map(reports.flatMap((each) => each.notes).map((note) => [note.code, note]));
  return { ...reports.at(-1), notes: [...notes.values()], partitions: reports.flatMap((each) => each.partitions) };
}

function totalsOf({ partitions, records }) {
  const times = partitions.map((each) => each.retention?.removal_at_ms).filter(Boolean);
  return { records, removal_at_ms: times.length ? Math.min(...times) : null, unknown_partitions: partitions.filter((each) => each.error).length };
}

export function drawBadges(topic) {
  return [
    topic.paused && element("span.badge.warn", "removal paused"),
    topic.erasing && element("span.badge.warn", "erasing keys"),
    topic.leaderless > 0 && element("span.badge.bad", `${number(topic.leaderless)} offline`),
    topic.under_replicated > 0 && element("span.badge.warn", `${number(topic.under_replicated)} under-replicated`),
  ];
}

export function drawHeading(topic, current = null) {
  const tab = (name, view) => element("a", { href: link({ topic: topic.name, view }), "aria-current": view === current ? "page" : null }, name);
  return element(
    ".title",
    element("h1", topic.name),
    element("span.badge", policyOf(topic) || "no cleanup"),
    element("span.badge", `${topic.mode} mode`),
    topic.by_arrival && element("span.badge", "ages from arrival"),
    topic.held_by.length > 0 && element("span.badge", `held by ${counted(topic.held_by.length, "group")}`),
    topic.protected && element("span.badge", "protected"),
    drawBadges(topic),
    element(".tabs", tab("Retention", null), tab("Records", "records")),
  );
}

function drawSummary(topic, report, { records, removal_at_ms: soonest, unknown_partitions: unknown }) {
  const lacking = unknown > 0 && `${number(unknown)} of ${counted(topic.partitions, "partition")} cannot be asked`;
  const limit = (key, value, words) => {
    if (!topic.delete) return figure(key, "Not applied", "the policy lacks delete");
    return figure(key, value === null || isEndless(value) ? "No limit" : words(value), SOURCES[report.settings[key]?.source]);
  };
  const count = unknown === topic.partitions ? "Unknown" : `${unknown ? "At least " : ""}${number(records)}`;
  const isDue = soonest !== null && !isEndless(soonest);
  const cap = topic.delete && topic.topic_bytes;
  return [
    element(
      "dl.figures",
      figure("Records", count, lacking || `in ${counted(topic.partitions, "partition")}`),
      figure("On disk", knownSize(topic.size_bytes), "for one replica"),
      limit("retention.ms", topic.retention_ms, span),
      limit("retention.bytes", topic.retention_bytes, size),
      figure("Next expiry", unknown ? "Unknown" : isDue ? due(soonest, report.now_ms) : "None due", lacking || (isDue && moment(soonest))),
      cap > 0 && figure("Topic cap", size(cap), topic.size_bytes !== null && `${Math.round((100 * topic.size_bytes) / cap)}% used`),
    ),
    report.notes.map(drawNote),
  ];
}

/** Only the latest can be taken back next. */
function drawUndoable({ changes: [latest, ...earlier], now_ms: nowMs }) {
  if (!latest) return null;
  const more = earlier.length ? ` So can ${counted(earlier.length, "earlier change")}.` : "";
  return element(
    ".undoable",
    element("p", `${latest.message} It can be undone for another ${span(Math.max(0, latest.until_ms - nowMs))}.${more}`),
    drawCommand(`cordwood undo${latest.topic === null ? "" : ` ${topicOption(latest.topic)}`}`),
  );
}

function drawHistory({ entries, omitted, now_ms: nowMs }) {
  if (!entries.length) return element("p.quiet", "Nothing has been removed or changed yet.");
  const drawEntry = (entry) =>
    element(
      `li.${entry.kind}`,
      { "data-key": `${entry.since_ms} ${entry.partition}` },
      element("time", { title: moment(entry.at_ms) }, relative(Math.min(entry.at_ms, nowMs), nowMs)),
      element("p", entry.message),
    );
  return [
    element("ol.entries", { tabindex: 0, "aria-label": "History" }, entries.map(drawEntry).reverse()),
    omitted > 0 && element("p.earlier.quiet", `The latest ${number(entries.length)} of ${number(entries.length + omitted)}. `, element("button", "Show more")),
  ];
}

/** From the address, which is ahead of the timeline while that loads. */
function paintPager({ evenIfFocused } = {}) {
  if (!shown) return;
  const { topic } = shown;
  const from = firstPartition(topic);
  byId("pager").hidden = topic.partitions <= PARTITIONS_SHOWN;
  byId("previous").disabled = from === 0;
  byId("next").disabled = from + PARTITIONS_SHOWN >= topic.partitions;
  if (evenIfFocused || document.activeElement !== byId("first")) byId("first").value = from;
  show(byId("partition-count"), `of ${number(topic.partitions)}`);
}

function paintTimeline() {
  if (!shown) return;
  const { topic, report, history, undo } = shown;
  const options = {
    topic,
    losses: whatIf.losses,
    allGroups,
    groupsUnknown: report.notes.some((each) => each.code === "groups-unknown"),
    erasures: history.entries.filter((each) => each.kind === "erasure"),
    undoables: undo.changes,
  };
  show(byId("legend"), drawLegend(options));
  show(byId("timeline"), drawTimeline(report.partitions, report.now_ms, options));
}

function turnTo(from) {
  go({ topic: shown.topic.name, from: Math.max(0, from) || null });
  paintPager({ evenIfFocused: true });
}

byId("previous").addEventListener("click", () => turnTo(firstPartition(shown.topic) - PARTITIONS_SHOWN));
byId("next").addEventListener("click", () => turnTo(firstPartition(shown.topic) + PARTITIONS_SHOWN));
byId("first").addEventListener("change", (event) => turnTo(Number(event.target.value)));
byId("timeline").addEventListener("keydown", moveAlongTrack);
byId("timeline").addEventListener("click", (event) => {
  allGroups ||= event.target.matches(".more");
  paintTimeline();
});
byId("history").addEventListener("click", (event) => {
  if (!event.target.matches("button")) return;
  historyLimit *= 4;
  reload();
});
addEventListener("hashchange", () => {
  [allGroups, historyLimit] = [false, HISTORY_STEP];
  paintPager({ evenIfFocused: true });
});
