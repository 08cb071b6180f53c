// The brokers with their replicas and disks, and the moves between them.

import { ask } from "./broker.js";
import { byId, card, element, meter, show, table } from "./dom.js";
import { drawTopicName } from "./groups.js";
import { counted, knownSize, number, size } from "./words.js";

const MOVES_SHOWN = 100;

export function drawDisk(broker) {
  if (broker.total_bytes === null) return element("span.error", "unknown");
  const hasBudget = broker.budget_bytes !== null;
  const [used, limit] = hasBudget ? [broker.used_bytes, broker.budget_bytes] : [broker.total_bytes - broker.usable_bytes, broker.total_bytes];
  return [
    meter(used / limit, used > 0.9 * limit ? "bad" : used > 0.75 * limit ? "warn" : ""),
    element("span.quiet", `${size(used)} of a ${hasBudget ? "budget" : "disk"} of ${size(limit)}`),
  ];
}

const drawBroker = (each) => [
  each.id,
  [
    element("b", `${each.id} `),
    element(`span.badge.${each.up ? "good" : "bad"}`, each.up ? "up" : "down"),
    each.controller && element("span.badge", "controller"),
    each.draining && element("span.badge.warn", "draining"),
  ],
  [each.address, each.rack && element("span.quiet", ` in ${each.rack}`)],
  number(each.leaders),
  element(each.in_sync < each.replicas ? "span.badge.warn" : "span", `${number(each.in_sync)} of ${number(each.replicas)}`),
  knownSize(each.size_bytes),
  each.bytes_per_second === null ? "unknown" : `${size(each.bytes_per_second)}/s`,
  drawDisk(each),
];

const drawMove = (each) => [
  `${each.topic} ${each.partition}`,
  drawTopicName(each.topic),
  String(each.partition),
  each.removing.join(", "),
  each.adding.join(", "),
  [meter(each.copied_bytes / each.size_bytes), element("span.quiet", `${size(each.copied_bytes)} of ${size(each.size_bytes)}`)],
];

export const brokersView = {
  section: "listing",
  async load(_, { signal }) {
    const { brokers, moves } = await ask("v1/brokers", { signal });
    return () =>
      show(
        byId("listing"),
        element("h1", "Brokers"),
        card(counted(brokers.length, "broker"), "", table(["Broker", "Address", "#Leads", "#Replicas in sync", "#Data", "#Writes", "Disk"], brokers.map(drawBroker))),
        card(
          "Moves",
          moves.length > MOVES_SHOWN && `${MOVES_SHOWN} of ${number(moves.length)}`,
          moves.length ? table(["Topic", "#Partition", "From", "To", "Copied"], moves.slice(0, MOVES_SHOWN).map(drawMove)) : element("p.quiet", "No replica is moving."),
        ),
      );
  },
};
