// Keeps the page in step with the cluster. Its health is asked on a timer of its own, so no slow view can hide trouble.

import { address, link } from "./address.js";
import { ask } from "./broker.js";
import { brokersView } from "./brokers.js";
import { byId, element, longName, show } from "./dom.js";
import { groupsView } from "./groups.js";
import { overviewView } from "./overview.js";
import { recordsView } from "./records.js";
import { drawBadges, topicView } from "./topic.js";
import { counted, knownSize, moment, number, span } from "./words.js";

const TOPICS_SHOWN = 200;
const REFRESH_MS = 3000;
const HEALTH_MS = 2000;
const PATIENCE_MS = 4000;
const REST_PER_WORK = 10; // A page left open must not keep a broker busy.
const LONGEST_REST_MS = 20_000;

let overview = null;
let answeredAt = null;
/** Why the broker, and why the view, could not be asked. */
const failures = { health: null, view: null };
const timers = { health: 0, view: 0, slow: 0 };
let loading = null;
let shownAt = null;

async function checkHealth() {
  clearTimeout(timers.health);
  const healthOf = () => JSON.stringify([failures.health, overview?.trouble, overview?.brokers]);
  const before = healthOf();
  try {
    overview = await ask("page/overview", { signal: AbortSignal.timeout(PATIENCE_MS) });
    [answeredAt, failures.health] = [performance.now(), null];
  } catch (error) {
    failures.health = error.message;
  }
  paintHealth();
  paintNavigation();
  if (healthOf() !== before) refresh();
  clearTimeout(timers.health);
  timers.health = setTimeout(() => document.hidden || checkHealth(), HEALTH_MS);
}

/** A view loads what it needs, and returns what then paints it. */
function chosenView() {
  const { topic, view } = address();
  if (topic === undefined) return { groups: groupsView, brokers: brokersView }[view] ?? overviewView;
  if (!overview.topics.some((each) => each.name === topic)) return missingView;
  return view === "records" ? recordsView : topicView;
}

const missingView = {
  section: "listing",
  load: async ({ topic }) => () =>
    show(byId("listing"), element("section", { id: "welcome" }, element("h1", "No such topic"), element("p", element("bdi", topic), " does not exist. Choose one from the list."))),
};

async function refresh() {
  for (const each of ["view", "slow"]) clearTimeout(timers[each]);
  loading?.abort();
  const [own, began] = [(loading = new AbortController()), performance.now()];
  if (failures.health) topicView.expire();
  if (failures.health || !overview) return;
  const [view, at] = [chosenView(), address()];
  const topic = overview.topics.find((each) => each.name === at.topic);
  const markStale = () => byId("views").classList.add("stale");
  if (shownAt !== location.hash) markStale();
  timers.slow = setTimeout(markStale, PATIENCE_MS);
  const paint = await view.load(at, { overview, topic, signal: own.signal, refresh }).catch((error) => error);
  if (own.signal.aborted) return;
  clearTimeout(timers.slow);
  failures.view = paint instanceof Error ? paint.message : null;
  if (failures.view) topicView.expire();
  else {
    paint();
    const subject = (hash) => hash?.replace(/&from=\d+/, "");
    if (subject(shownAt) !== subject(location.hash)) scrollTo(0, 0);
    shownAt = location.hash;
    document.title = [at.topic ?? at.group, "Cordwood"].filter(Boolean).join(" · ");
    for (const section of byId("views").children) section.hidden = !view.section.split(" ").includes(section.id);
  }
  byId("views").classList.toggle("stale", Boolean(failures.view));
  paintHealth();
  const rest = Math.max(view.restMs?.(at) ?? REFRESH_MS, Math.min(LONGEST_REST_MS, REST_PER_WORK * (performance.now() - began)));
  timers.view = setTimeout(() => document.hidden || refresh(), failures.view ? REFRESH_MS : rest);
}

function paintHealth() {
  const unready = overview?.trouble && `Broker ${overview.node_id} is not ready, so this page may be out of date. ${overview.trouble}`;
  const trouble = failures.health ?? [unready, failures.view].filter(Boolean).join(" ");
  byId("trouble").hidden = !trouble;
  show(byId("trouble"), trouble);
  document.body.classList.toggle("silent", Boolean(failures.health));
  show(byId("status"), failures.health ? drawSilence() : drawStatus());
}

const drawSilence = () =>
  element("span.badge.bad", answeredAt === null ? "No answer" : `No answer for ${span(Math.round(performance.now() - answeredAt))}`);

function drawStatus() {
  const { brokers, clock_offset_ms: ahead, trouble } = overview;
  const down = brokers.filter((broker) => !broker.up).map((broker) => broker.id);
  const offline = overview.topics.reduce((sum, each) => sum + each.leaderless, 0);
  const faults = [
    trouble && (trouble.includes("etcd") ? "etcd unavailable" : "Not ready"),
    down.length && `Broker ${down.join(", ")} down · ${brokers.length - down.length} of ${brokers.length} up`,
    offline && `${counted(offline, "partition")} offline`,
    overview.disk_full && `Broker ${overview.node_id}'s disk is full`,
  ].filter(Boolean);
  const about = { title: `Broker ${overview.node_id} answers. Cordwood ${overview.version}` };
  return [
    faults.map((each) => element("span.badge.bad", about, each)),
    !faults.length && element("span.badge.good", about, `${counted(brokers.length, "broker")} up`),
    ahead !== null && element("span.badge.warn", `Simulated clock${ahead ? ` +${span(ahead)}` : ""}`),
    element("time.quiet", moment(overview.now_ms)),
  ];
}

function paintNavigation() {
  const at = address();
  for (const each of byId("sections").children) {
    each.ariaCurrent = at.topic === undefined && (at.view ?? "") === each.dataset.view ? "page" : null;
  }
  if (!overview) return;
  const wanted = byId("filter").value.trim().toLowerCase();
  const matches = overview.topics.filter((topic) => topic.name.toLowerCase().includes(wanted));
  matches.sort((a, b) => a.internal - b.internal);
  const isCurrent = (topic) => topic.name === at.topic;
  const listed = [...matches.slice(TOPICS_SHOWN).filter(isCurrent), ...matches.slice(0, TOPICS_SHOWN)];
  const drawTopic = (topic) =>
    element(
      `a.${topic.internal ? "internal" : ""}`,
      { href: link({ topic: topic.name }), "data-key": topic.name, "aria-current": isCurrent(topic) ? "page" : null },
      longName(topic.name),
      element("span.quiet", `${counted(topic.partitions, "partition")} · ${knownSize(topic.size_bytes)}`),
      drawBadges(topic),
    );
  show(
    byId("topics"),
    listed.map(drawTopic),
    matches.length > listed.length && element("p.quiet", `${number(matches.length - listed.length)} more. Filter to find them.`),
    !matches.length && element("p.quiet", wanted ? "No topic matches." : "No topics."),
  );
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

byId("filter").addEventListener("input", paintNavigation);
for (const kind of ["pointermove", "pointerdown", "focusin"]) addEventListener(kind, paintTip);
addEventListener("keydown", (event) => event.key === "Escape" && (byId("tip").hidden = true));
addEventListener("hashchange", () => {
  byId("tip").hidden = true;
  paintNavigation();
  // A topic that was made just now is not in the last overview.
  if (overview && chosenView() === missingView) checkHealth().then(refresh);
  else refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || checkHealth().then(refresh));
checkHealth();
