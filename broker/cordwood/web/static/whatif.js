// The what-if box: the broker's dry run of other limits for one topic.

import { ask, byId, element, show, topicPath } from "./dom.js";
import { counted, moment, number, size, SIZE_UNITS, TIME_UNITS } from "./words.js";

const LIMITS = [
  { key: "retention.ms", field: "retention_ms", id: "time", units: TIME_UNITS, usual: "days" },
  { key: "retention.bytes", field: "retention_bytes", id: "size", units: SIZE_UNITS, usual: "MiB" },
];
const GROUPS_SHOWN = 10;

export const policyOf = (topic) => ["compact", "delete"].filter((each) => topic[each]).join(",");

export class WhatIf {
  /** Each partition's start after the change that is being previewed. */
  cuts = new Map();
  #topic = null;
  #baseline = {};
  #turn = 0;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    for (const { id, units } of LIMITS) {
      show(byId(`${id}-unit`), units.map(([name, value]) => element("option", { value }, name)));
    }
    byId("undo").addEventListener("click", () => this.#fill());
    byId("what-if").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#preview();
    });
  }

  /** What the user has typed stays, unless the topic or its settings have changed. */
  follow(topic) {
    const identity = (each) => `${[each.name, each.mode, policyOf(each), each.retention_ms, each.retention_bytes]}`;
    const changed = !this.#topic || identity(this.#topic) !== identity(topic);
    this.#topic = topic;
    if (changed) this.#fill();
  }

  #fill() {
    for (const { field, id, units, usual } of LIMITS) {
      const value = this.#topic[field];
      const [, unit] = units.find(([name, each]) => (value ? value % each === 0 : name === usual));
      byId(id).value = value === null ? "" : value / unit;
      byId(`${id}-unit`).value = unit;
    }
    byId("policy").value = policyOf(this.#topic);
    byId("mode").value = this.#topic.mode;
    this.#baseline = readForm();
    this.#turn += 1;
    this.#settle([]);
  }

  async #preview() {
    const name = this.#topic.name;
    const changes = Object.entries(readForm()).filter(([key, value]) => value !== this.#baseline[key]);
    const turn = ++this.#turn;
    if (!changes.length) return this.#settle(element("p.quiet", "Those are the current settings. Change one."));
    this.#settle(element("p.quiet", "Working it out…"));
    try {
      const report = await ask(`${topicPath(name)}/config/dry-run`, { set: Object.fromEntries(changes) });
      const partitions = report.topics.flatMap((topic) => topic.partitions);
      if (turn === this.#turn) this.#settle(drawOutcome(report, name, changes), partitions);
    } catch (error) {
      if (turn === this.#turn) this.#settle(element("p.error", error.message));
    }
  }

  #settle(outcome, partitions = []) {
    const moved = partitions.filter((each) => each.new_start_offset > each.start_offset);
    this.cuts = new Map(moved.map((each) => [each.partition, each.new_start_offset]));
    show(byId("outcome"), outcome);
    this.#onChange();
  }
}

function readForm() {
  const limit = (id) => (byId(id).value === "" ? -1 : Math.round(byId(id).value * byId(`${id}-unit`).value));
  return {
    ...Object.fromEntries(LIMITS.map(({ key, id }) => [key, String(limit(id))])),
    "cleanup.policy": byId("policy").value,
    "cordwood.mode": byId("mode").value,
  };
}

function drawOutcome(report, topic, changes) {
  const lost = report.records_lost;
  const unread = Object.entries(report.unread_lost).filter(([, count]) => count).sort(([, a], [, b]) => b - a);
  const disk = report.worst_case_disk_bytes;
  const config = changes.map(([key, value]) => `${key}=${value.includes(",") ? `[${value}]` : value}`).join(",");
  const quoted = config.includes("[") ? `'${config}'` : config;
  return [
    element(
      `.verdict.${lost ? "loss" : "safe"}`,
      element("b", lost ? `${counted(lost, "record")} (${size(report.bytes_lost)}) would go` : "Nothing would go"),
      element(
        "ul",
        lost > 0 && report.first_ms !== null && element("li", `From ${moment(report.first_ms)} to ${moment(report.newest_ms)}`),
        unread.slice(0, GROUPS_SHOWN).map(([group, count]) =>
          element("li", element("bdi", group), ` has not read ${number(count)} of them`),
        ),
        unread.length > GROUPS_SHOWN && element("li", `So too for ${counted(unread.length - GROUPS_SHOWN, "more group")}`),
        element("li", disk === null ? "Disk use would have no bound" : `Disk use would be at most ${size(disk)}`),
        report.warnings.map((warning) => element("li", warning)),
      ),
    ),
    element("code.command", `cordwood configs --alter --topic ${topic} --add-config ${quoted}`),
  ];
}
