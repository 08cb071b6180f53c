// The first view: disk use, the largest topics, and the groups closest to a loss.

import { link } from "./address.js";
import { ask, orFailure } from "./broker.js";
import { drawDisk } from "./brokers.js";
import { drawCommand } from "./commands.js";
import { byId, card, element, figure, longName, meter, show, table } from "./dom.js";
import { drawGroupName, drawLoss, drawTopicName, drawUnknowns, isComplete } from "./groups.js";
import { drawBadges } from "./topic.js";
import { counted, due, knownSize, number, size } from "./words.js";

const ROWS_SHOWN = 8;

export const overviewView = {
  section: "listing",
  async load(_, { overview, signal }) {
    const topics = overview.topics.filter((each) => !each.internal);
    if (!topics.length) return () => show(byId("listing"), drawWelcome());
    const [survey, listing] = await Promise.all([ask("page/survey", { signal }), orFailure(ask("v1/brokers", { signal }))]);
    return () =>
      show(
        byId("listing"),
        element("h1", "Overview"),
        drawFigures(topics, survey),
        drawUnknowns(survey),
        element(".pair", drawLargest(topics, survey), drawClosest(survey)),
        card("Disk use", "Against each broker's budget, or else its disk", drawDisks(listing)),
      );
  },
};

const drawWelcome = () =>
  element(
    "section",
    { id: "welcome" },
    element("h1", "No topics yet"),
    element("p", "Make one and write to it. Its segments will appear here, with the time at which each goes."),
    drawCommand("cordwood topics --create --topic orders --config retention.ms=1h"),
    drawCommand("echo hello | cordwood console-producer --topic orders"),
  );

function drawFigures(topics, survey) {
  const sum = (rows, field) => rows.reduce((total, each) => total + (each[field] ?? 0), 0);
  const atLeast = (isPartial, text) => (isPartial ? `At least ${text}` : text);
  const groups = (rows) => new Set(rows.map((each) => each.group)).size;
  const close = groups(survey.groups.filter((each) => each.is_close));
  return element(
    "dl.figures",
    figure("Topics", number(topics.length), counted(sum(topics, "partitions"), "partition")),
    figure("Records", atLeast(sum(survey.topics, "unknown_partitions") || survey.topics.length < topics.length, number(sum(survey.topics, "records")))),
    figure("On disk", atLeast(topics.some((each) => each.size_bytes === null), size(sum(topics, "size_bytes"))), "for one replica"),
    figure("Groups close to a loss", close || isComplete(survey) ? number(close) : "Unknown", `of ${number(groups(survey.groups))} known`),
  );
}

function drawLargest(topics, survey) {
  const totals = new Map(survey.topics.map((each) => [each.topic, each]));
  const rank = (topic) => topic.size_bytes ?? Number.MAX_VALUE;
  const largest = topics.toSorted((a, b) => rank(b) - rank(a)).slice(0, ROWS_SHOWN);
  const most = Math.max(...largest.map((each) => each.size_bytes ?? 0));
  const expiry = (known) => {
    if (!known || known.unknown_partitions) return "unknown";
    return known.removal_at_ms === null ? "none due" : due(known.removal_at_ms, survey.now_ms);
  };
  const rows = largest.map((each) => [
    each.name,
    [drawTopicName(each.name), drawBadges(each)],
    meter(each.size_bytes / most),
    knownSize(each.size_bytes),
    expiry(totals.get(each.name)),
  ]);
  return card("Largest topics", topics.length > ROWS_SHOWN && `${ROWS_SHOWN} of ${number(topics.length)}`, table(["Topic", "", "#Size", "#Next expiry"], rows));
}

function drawClosest(survey) {
  const behind = survey.groups.filter((each) => each.lag || each.expired_unread);
  const rows = behind.slice(0, ROWS_SHOWN).map((each) => [
    `${each.topic} ${each.group}`, drawGroupName(each.group), drawTopicName(each.topic), number(each.lag), drawLoss(each, survey.now_ms),
  ]);
  return card(
    "Groups closest to a loss",
    element("a", { href: link({ view: "groups" }) }, "All groups"),
    rows.length ? table(["Group", "Topic", "#Lag", "#Loses data"], rows) : element("p.quiet", isComplete(survey) ? "No group is behind." : "Unknown."),
  );
}

function drawDisks({ brokers, failure }) {
  if (failure) return element("p.error", failure);
  return element(".disks", brokers.map((each) => element("", { "data-key": each.id }, longName(`Broker ${each.id}`), drawDisk(each))));
}
