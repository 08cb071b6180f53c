// All groups, and one with its members: how far each is behind, and when it would lose data.

import { link } from "./address.js";
import { ask, orFailure } from "./broker.js";
import { drawNote } from "./commands.js";
import { byId, card, element, longName, show, table } from "./dom.js";
import { counted, due, moment, number } from "./words.js";

const ROWS_SHOWN = 500;

export const drawGroupName = (group) => element("a.named", { href: link({ view: "groups", group }) }, longName(group));
export const drawTopicName = (topic) => element("a.named", { href: link({ topic }) }, longName(topic));
export const isComplete = (survey) => !survey.notes.length && survey.topics.every((each) => !each.unknown_partitions);

export function drawUnknowns(survey) {
  const topics = survey.topics.filter((each) => each.unknown_partitions);
  const message = `Partitions of ${counted(topics.length, "topic")} do not answer, so records, lag and losses are not all counted.`;
  return [...survey.notes, ...(topics.length ? [{ message }] : [])].map(drawNote);
}

export function drawLoss(row, nowMs) {
  if (row.expired_unread) return element("span.badge.bad", `${number(row.expired_unread)} lost`);
  if (row.loss_at_ms === null) return element("span.quiet", "not foreseen");
  const about = { title: `At ${moment(row.loss_at_ms)}, by ${row.loss_by}` };
  return element(row.is_close ? "span.badge.warn" : "span", about, due(row.loss_at_ms, nowMs));
}

export const groupsView = {
  section: "listing",
  async load({ group }, { signal }) {
    const more = group === undefined ? ask("v1/groups", { signal }) : ask("page/members", { query: { group }, signal });
    const [survey, told] = await Promise.all([ask("page/survey", { signal }), orFailure(more)]);
    return () => show(byId("listing"), group === undefined ? drawAll(survey, told) : drawOne(group, survey, told));
  },
};

function drawAll(survey, { groups = [], failure }) {
  const states = new Map(groups.map((each) => [each.group_id, each.state]));
  const reading = Map.groupBy(survey.groups, (each) => each.group);
  const names = [...new Set([...reading.keys(), ...states.keys()])];
  const drawRow = (name, rows = reading.get(name) ?? []) => [
    name,
    drawGroupName(name),
    states.get(name) ?? "unknown",
    rows.length === 1 ? drawTopicName(rows[0].topic) : counted(rows.length, "topic"),
    number(rows.reduce((sum, each) => sum + each.lag, 0)),
    rows.length > 0 && drawLoss(rows[0], survey.now_ms),
  ];
  const nothing = isComplete(survey) && !failure ? "There are no groups." : "Unknown.";
  return [
    element("h1", "Groups"),
    drawUnknowns(survey),
    failure && drawNote({ message: failure }),
    card(
      counted(names.length, "group"),
      names.length > ROWS_SHOWN ? `The ${ROWS_SHOWN} closest to a loss` : "Those closest to a loss come first",
      names.length ? table(["Group", "State", "Reads", "#Lag", "#Loses data"], names.slice(0, ROWS_SHOWN).map((each) => drawRow(each))) : element("p.quiet", nothing),
    ),
  ];
}

function drawOne(group, survey, { state, members, failure }) {
  const rows = survey.groups.filter((each) => each.group === group).map((each) => [
    each.topic, drawTopicName(each.topic), number(each.lag), each.loss_by, drawLoss(each, survey.now_ms),
  ]);
  const drawAssigned = (partitions) =>
    [...Map.groupBy(partitions, ([topic]) => topic)].map(([topic, each]) => element("p", `${topic}: ${each.map(([, index]) => index).join(", ")}`));
  const drawMember = (each) => [each.member_id, longName(each.instance_id ?? each.member_id), longName(each.client_id), each.client_host, drawAssigned(each.partitions)];
  return [
    element(".title", element("h1", element("bdi", group)), element("span.badge", state ?? "unknown")),
    drawUnknowns(survey),
    card("Positions", "", rows.length ? table(["Topic", "#Lag", "First limit", "#Loses data"], rows) : element("p.quiet", isComplete(survey) ? "It has committed no offsets." : "Unknown.")),
    card(
      "Members",
      members?.length > ROWS_SHOWN && `${ROWS_SHOWN} of ${number(members.length)}`,
      failure && element("p.error", failure),
      members?.length === 0 && element("p.quiet", "None. Nothing reads for this group now."),
      members?.length > 0 && table(["Member", "Client", "Host", "Partitions"], members.slice(0, ROWS_SHOWN).map(drawMember)),
    ),
  ];
}
