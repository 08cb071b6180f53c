// Keeps the page in step with the cluster. What is shown is in the address: #topic=orders&from=12

import { drawCommand } from "./commands.js";
import { ask, byId, element, show, topicPath } from "./dom.js";
import { drawLegend, drawTimeline } from "./timeline.js";
import { drawBadges, drawHistory, drawSummary } from "./topic.js";
import { WhatIf } from "./whatif.js";
import { counted, moment, number, size, span } from "./words.js";

const PARTITIONS_SHOWN = 12;
const TOPICS_SHOWN = 200;
const HISTORY_SHOWN = 30;
const REFRESH_MS = 3000;
const REST_PER_WORK = 10; // A page left open must not keep a broker busy.

let overview = null;
let shown = null;
let allGroups = false;
let timer = 0;
let turn = 0;
const whatIf = new WhatIf(paintTimeline);

const link = (topic, from) => `#${new URLSearchParams(from ? { topic, from } : { topic })}`;

function chosen() {
  const query = new URLSearchParams(location.hash.slice(1));
  const name = query.get("topic");
  const topic = overview.topics.find((each) => (name === null ? !each.internal : each.name === name));
  const from = Math.max(0, Math.min(parseInt(query.get("from"), 10) || 0, (topic?.partitions ?? 1) - 1));
  return { name, topic, from: topic?.partitions > PARTITIONS_SHOWN ? from : 0 };
}

/** Of a large topic, only the partitions on show are explained. */
async function explain(topic, from) {
  const path = `${topicPath(topic.name)}/explain`;
  if (topic.partitions <= PARTITIONS_SHOWN) return ask(path);
  const length = Math.min(PARTITIONS_SHOWN, topic.partitions - from);
  const reports = await Promise.all(Array.from({ length }, (_, at) => ask(`${path}?partition=${from + at}`)));
  const notes = new Map(reports.flatMap((each) => each.notes).map((note) => [note.code, note]));
  return { ...reports.at(-1), notes: [...notes.values()], partitions: reports.flatMap((each) => each.partitions) };
}

async function load(isCurrent) {
  const fresh = await ask("page/overview");
  if (!isCurrent()) return;
  overview = fresh;
  paintStatus();
  paintTopics();
  const { name, topic, from } = chosen();
  if (!topic) return paintWelcome(name);
  if (topic.name !== shown?.topic.name) byId("topic").classList.add("stale");
  const query = new URLSearchParams({ topic: topic.name, limit: HISTORY_SHOWN });
  const [report, history] = await Promise.all([explain(topic, from), ask(`v1/history?${query}`)]);
  if (!isCurrent()) return;
  shown = { topic, from, report };
  paintTopic(history);
}

async function refresh() {
  clearTimeout(timer);
  const [own, began] = [++turn, performance.now()];
  const trouble = await load(() => own === turn).then(() => null, (error) => error.message);
  if (own !== turn) return;
  byId("trouble").hidden = !trouble;
  show(byId("trouble"), trouble);
  byId("topic").classList.toggle("stale", Boolean(trouble));
  if (trouble) whatIf.expire();
  const rest = trouble ? REFRESH_MS : Math.max(REFRESH_MS, REST_PER_WORK * (performance.now() - began));
  timer = setTimeout(() => document.hidden || refresh(), rest);
}

function paintStatus() {
  const { brokers, clock_offset_ms: ahead } = overview;
  const down = brokers.filter((broker) => !broker.up).map((broker) => broker.id);
  const about = { title: `Broker ${overview.node_id} answers. Cordwood ${overview.version}` };
  show(
    byId("status"),
    down.length
      ? element("span.badge.bad", about, `Broker ${down.join(", ")} down · ${brokers.length - down.length} of ${brokers.length} up`)
      : element("span.badge.good", about, `${counted(brokers.length, "broker")} up`),
    ahead !== null && element("span.badge.warn", `Simulated clock${ahead ? ` +${span(ahead)}` : ""}`),
    element("time.quiet", moment(overview.now_ms)),
  );
}

function paintTopics() {
  if (!overview) return;
  const wanted = byId("filter").value.trim().toLowerCase();
  const matches = overview.topics.filter((topic) => topic.name.toLowerCase().includes(wanted));
  matches.sort((a, b) => a.internal - b.internal);
  const current = chosen().topic;
  const drawTopic = (topic) =>
    element(
      `a.${topic.internal ? "internal" : ""}`,
      { href: link(topic.name), title: topic.name, "aria-current": topic === current ? "page" : null },
      element("b", topic.name),
      element("span.quiet", `${counted(topic.partitions, "partition")} · ${size(topic.size_bytes)}`),
      drawBadges(topic),
    );
  show(
    byId("topics"),
    matches.slice(0, TOPICS_SHOWN).map(drawTopic),
    matches.length > TOPICS_SHOWN && element("p.quiet", `${number(matches.length - TOPICS_SHOWN)} more. Filter to find them.`),
    !matches.length && element("p.quiet", wanted ? "No topic matches." : "No topics."),
  );
}

function paintWelcome(missing) {
  shown = null;
  document.title = "Cordwood";
  [byId("welcome").hidden, byId("topic").hidden] = [false, true];
  const start = [
    element("h1", "No topics yet"),
    element("p", "Make one and write to it. Its segments will appear here, with the time at which each goes."),
    drawCommand("cordwood topics --create --topic orders --config retention.ms=1h"),
    drawCommand("echo hello | cordwood console-producer --topic orders"),
  ];
  const lost = [element("h1", "No such topic"), element("p", element("bdi", missing), " does not exist. Choose one from the list.")];
  show(byId("welcome"), missing === null ? start : lost);
}

function paintTopic(history) {
  const { topic, from, report } = shown;
  document.title = `${topic.name} · Cordwood`;
  [byId("welcome").hidden, byId("topic").hidden] = [true, false];
  show(byId("summary"), drawSummary(topic, report));
  show(byId("history"), drawHistory(history));
  byId("pager").hidden = topic.partitions <= PARTITIONS_SHOWN;
  byId("previous").disabled = from === 0;
  byId("next").disabled = from + PARTITIONS_SHOWN >= topic.partitions;
  if (document.activeElement !== byId("first")) byId("first").value = from;
  show(byId("partition-count"), `of ${number(topic.partitions)}`);
  whatIf.follow(topic);
  paintTimeline();
}

function paintTimeline() {
  if (!shown) return;
  const options = { compact: shown.topic.compact, delete: shown.topic.delete, cuts: whatIf.cuts, allGroups };
  show(byId("legend"), drawLegend(options));
  show(byId("timeline"), drawTimeline(shown.report.partitions, shown.report.now_ms, options));
}

function paintTip(event) {
  const [tip, text] = [byId("tip"), event.target.closest?.("[data-tip]")?.dataset.tip];
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  const box = event.target.getBoundingClientRect();
  const [x, y] = [event.clientX ?? box.right, event.clientY ?? box.top];
  tip.style.left = `${Math.max(4, Math.min(x + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${y + 18 + tip.offsetHeight < innerHeight ? y + 18 : y - tip.offsetHeight - 10}px`;
}

function turnTo(from) {
  location.hash = link(shown.topic.name, Math.max(0, from));
}

byId("previous").addEventListener("click", () => turnTo(shown.from - PARTITIONS_SHOWN));
byId("next").addEventListener("click", () => turnTo(shown.from + PARTITIONS_SHOWN));
byId("first").addEventListener("change", (event) => turnTo(Number(event.target.value)));
byId("filter").addEventListener("input", paintTopics);
byId("timeline").addEventListener("click", (event) => {
  if (!event.target.matches(".more")) return;
  allGroups = true;
  paintTimeline();
});
addEventListener("pointermove", paintTip);
addEventListener("focusin", paintTip);
addEventListener("hashchange", () => {
  allGroups = false;
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
