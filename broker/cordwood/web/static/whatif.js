// The what-if box: the broker's dry run of other limits for one topic.

import { ask, orFailure, topicPath } from "./broker.js";
import { drawCommand, drawNote, quoted, topicOption } from "./commands.js";
import { byId, element, show } from "./dom.js";
import { counted, due, isEndless, moment, number, size, SIZE_UNITS, TIME_UNITS } from "./words.js";

const LIMITS = [
  { key: "retention.ms", field: "retention_ms", id: "time", units: TIME_UNITS, usual: "days" },
  { key: "retention.bytes", field: "retention_bytes", id: "size", units: SIZE_UNITS, usual: "MiB" },
  { key: "cordwood.retention.topic.bytes", field: "topic_bytes", id: "cap", units: SIZE_UNITS, usual: "GiB" },
  { key: "cordwood.undo.window.ms", field: "undo_window_ms", id: "window", units: TIME_UNITS, usual: "hours", none: 0 },
];
const GROUPS_SHOWN = 10;
const FRESH_MS = 10_000;
const CHEAP_MS = 1000; // A dry run that takes longer is not repeated unasked.
const SOON_MS = 600_000;

export const policyOf = (topic) => ["compact", "delete"].filter((each) => topic[each]).join(",");

export class WhatIf {
  /** By partition, what the change that is being previewed would take. */
  losses = new Map();
  #topic = null;
  #baseline = {};
  /** What the form held when the outcome on show was asked for. */
  #asked = "";
  #turn = 0;
  /** The changes to try again at the next refresh, if any. */
  #repeat = null;
  #expiry = null;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    for (const { id, units } of LIMITS) {
      show(byId(`${id}-unit`), units.map(([name, value]) => element("option", { value }, name)));
    }
    byId("undo").addEventListener("click", () => this.#fill());
    for (const kind of ["input", "change"]) byId("what-if").addEventListener(kind, () => this.#forgetIfEdited());
    byId("what-if").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#preview();
    });
    byId("erase").addEventListener("input", () => show(byId("erased")));
    byId("erase").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#previewErasure();
    });
  }

  /** What the user has typed stays, unless the topic or its settings have changed. */
  follow(topic) {
    const identity = (each) => `${[each.name, each.mode, policyOf(each), LIMITS.map(({ field }) => each[field]), each.held_by]}`;
    const changed = !this.#topic || identity(this.#topic) !== identity(topic);
    if (this.#topic?.name !== topic.name) [byId("erase-key").value, byId("erased").textContent] = ["", ""];
    this.#topic = topic;
    if (changed) this.#fill();
    else if (this.#repeat) this.#run(this.#repeat);
  }

  /** Withdraw the verdict and its command, which the records may no longer bear out. */
  expire() {
    if (this.#expiry !== null) this.#settle(element("p.note", "This preview is out of date. Preview again before you change anything."));
  }

  #fill() {
    for (const { field, id, units, usual, none } of LIMITS) {
      const value = this.#topic[field] === none || isEndless(this.#topic[field]) ? null : this.#topic[field];
      const [, unit] = units.find(([name, each]) => (value ? value % each === 0 : name === usual));
      byId(id).value = value === null ? "" : value / unit;
      byId(`${id}-unit`).value = unit;
    }
    byId("policy").value = policyOf(this.#topic);
    byId("mode").value = this.#topic.mode;
    byId("holds").value = this.#topic.held_by.join(", ");
    this.#baseline = readForm();
    this.#restart([]);
  }

  #forgetIfEdited() {
    if (JSON.stringify(readForm()) !== this.#asked) this.#restart([]);
  }

  /** Drop the preview, and any answer that is on its way. */
  #restart(outcome) {
    this.#turn += 1;
    this.#repeat = null;
    this.#asked = JSON.stringify(readForm());
    this.#settle(outcome);
  }

  #preview() {
    const changes = Object.entries(readForm()).filter(([key, value]) => value !== this.#baseline[key]);
    this.#restart(element("p.quiet", changes.length ? "Working it out…" : "Those are the current settings. Change one."));
    if (changes.length) this.#run(changes);
  }

  async #run(changes) {
    const [name, turn, began] = [this.#topic.name, ++this.#turn, performance.now()];
    this.#repeat = null;
    try {
      const report = await ask(`${topicPath(name)}/config/dry-run`, { body: { set: Object.fromEntries(changes) } });
      if (turn !== this.#turn) return;
      const tookMs = performance.now() - began;
      this.#settle(drawOutcome(report, name, changes), report.topics.flatMap((topic) => topic.partitions));
      // "Nothing would go" stops being true when the oldest record passes the new limit.
      const trueForMs = report.records_lost ? Infinity : (report.next_removal_at_ms ?? Infinity) - report.now_ms - tookMs;
      this.#expiry = setTimeout(() => this.expire(), Math.min(FRESH_MS, trueForMs));
      if (tookMs < CHEAP_MS) this.#repeat = changes;
    } catch (error) {
      if (turn === this.#turn) this.#settle(element("p.error", error.message));
    }
  }

  async #previewErasure() {
    const [topic, key] = [this.#topic.name, byId("erase-key").value];
    show(byId("erased"), element("p.quiet", "Searching…"));
    const report = await orFailure(ask("v1/erase/dry-run", { body: { topic, keys: [key] } }));
    if (topic !== this.#topic.name || key !== byId("erase-key").value) return;
    const command = drawCommand(`cordwood erase ${topicOption(topic)} --key=${quoted(key)}`);
    const found = report.text?.split("\n").slice(1).map((line) => element("p", line));
    show(byId("erased"), report.failure ? element("p.error", report.failure) : [element(".note", found, "An erasure cannot be undone."), command]);
  }

  #settle(outcome, partitions = []) {
    clearTimeout(this.#expiry);
    this.#expiry = null;
    this.losses = new Map(partitions.filter((each) => each.records_lost).map((each) => [each.partition, each]));
    show(byId("outcome"), outcome);
    this.#onChange();
  }
}

function readForm() {
  const limit = (id, none = -1) => (byId(id).value === "" ? none : Math.round(byId(id).value * byId(`${id}-unit`).value));
  return {
    ...Object.fromEntries(LIMITS.map(({ key, id, none }) => [key, String(limit(id, none))])),
    "cleanup.policy": byId("policy").value,
    "cordwood.mode": byId("mode").value,
    "cordwood.retention.hold.groups": byId("holds").value.split(",").map((each) => each.trim()).filter(Boolean).join(","),
  };
}

function drawOutcome(report, topic, changes) {
  const lost = report.records_lost;
  const unread = Object.entries(report.unread_lost).filter(([, count]) => count).sort(([, a], [, b]) => b - a);
  const disk = report.worst_case_disk_bytes;
  const config = changes.map(([key, value]) => `${key}=${value.includes(",") || !value ? `[${value}]` : value}`).join(",");
  const next = report.next_removal_at_ms;
  const doubtful = report.notes.length > 0 || report.approximate || (next !== null && next < report.now_ms + SOON_MS);
  return [
    element(
      `.verdict.${lost ? "loss" : doubtful ? "doubt" : "safe"}`,
      element("b", lost ? `${counted(lost, "record")} (${size(report.bytes_lost)}) would go` : `Nothing would go${doubtful ? " yet" : ""}`),
      element(
        "ul",
        lost > 0 && report.first_ms !== null && element("li", `From ${moment(report.first_ms)} to ${moment(report.newest_ms)}`),
        unread.slice(0, GROUPS_SHOWN).map(([group, count]) =>
          element("li", element("bdi", group), ` has not read ${number(count)} of them`),
        ),
        unread.length > GROUPS_SHOWN && element("li", `So too for ${counted(unread.length - GROUPS_SHOWN, "more group")}`),
        lost > 0 && element("li", report.undoable_until_ms ? `It could be undone until ${moment(report.undoable_until_ms)}` : "It could not be undone"),
        next !== null && !isEndless(next) && element("li", `The oldest record left would go ${due(next, report.now_ms)}`),
        report.approximate && element("li", "This is an estimate: not every round of compaction was rehearsed"),
        element("li", disk === null ? "Disk use would have no bound" : `Disk use would be at most ${size(disk)}`),
        report.warnings.map((warning) => element("li", warning)),
      ),
    ),
    report.notes.map(drawNote),
    drawCommand(`cordwood configs --alter ${topicOption(topic)} --add-config ${quoted(config)}`),
  ];
}
