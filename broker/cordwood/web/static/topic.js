// A topic's heading, its settings and warnings, and its history.

import { drawNote } from "./commands.js";
import { element } from "./dom.js";
import { policyOf } from "./whatif.js";
import { counted, due, moment, number, relative, size, span } from "./words.js";

const SOURCES = {
  DYNAMIC_TOPIC_CONFIG: "set on the topic",
  DYNAMIC_BROKER_CONFIG: "set on the broker",
  DYNAMIC_DEFAULT_BROKER_CONFIG: "set for all brokers",
  STATIC_BROKER_CONFIG: "set at start-up",
  DEFAULT_CONFIG: "the default",
};

const figure = (name, value, remark) => element(".figure", element("dt", name), element("dd", value), element("dd.quiet", remark));

export function drawBadges(topic) {
  return [
    topic.paused && element("span.badge.warn", "removal paused"),
    topic.leaderless > 0 && element("span.badge.bad", `${number(topic.leaderless)} offline`),
    topic.under_replicated > 0 && element("span.badge.warn", `${number(topic.under_replicated)} under-replicated`),
  ];
}

export function drawSummary(topic, report) {
  const answered = report.partitions.filter((each) => !each.error);
  const scope = answered.length === topic.partitions ? null : `in the ${counted(answered.length, "partition")} shown`;
  const soonest = Math.min(...answered.map((each) => each.retention.removal_at_ms ?? Infinity));
  const records = answered.reduce((sum, each) => sum + each.records, 0);
  const limit = (key, value, words) => {
    if (!topic.delete) return figure(key, "Not applied", "the policy lacks delete");
    return figure(key, value === null ? "No limit" : words(value), SOURCES[report.settings[key].source]);
  };
  return [
    element(
      ".title",
      element("h1", topic.name),
      element("span.badge", policyOf(topic) || "no cleanup"),
      element("span.badge", `${topic.mode} mode`),
      topic.by_arrival && element("span.badge", "ages from arrival"),
      topic.held_by.length > 0 && element("span.badge", `held by ${counted(topic.held_by.length, "group")}`),
      topic.protected && element("span.badge", "protected"),
      drawBadges(topic),
    ),
    element(
      "dl.figures",
      figure("Records", number(records), scope ?? `in ${counted(topic.partitions, "partition")}`),
      figure("On disk", size(topic.size_bytes), "for one replica"),
      limit("retention.ms", topic.retention_ms, span),
      limit("retention.bytes", topic.retention_bytes, size),
      soonest === Infinity
        ? figure("Next expiry", "None due", scope)
        : figure("Next expiry", due(soonest, report.now_ms), scope ?? moment(soonest)),
    ),
    report.notes.map(drawNote),
  ];
}

export function drawHistory({ entries, now_ms: nowMs }) {
  if (!entries.length) return element("p.quiet", "Nothing has been removed or changed yet.");
  const drawEntry = (entry) =>
    element(
      `li.${entry.kind}`,
      element("time", { title: moment(entry.at_ms) }, relative(Math.min(entry.at_ms, nowMs), nowMs)),
      element("p", entry.message),
    );
  return element("ol.entries", entries.map(drawEntry).reverse());
}
