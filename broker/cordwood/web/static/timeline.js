// Draws partitions on one axis of time. Left of "now" is when records were written; right, when they go.

import { element, longName } from "./dom.js";
import { counted, due, isEndless, moment, number, relative, size } from "./words.js";

// Places and widths are percentages of the track.
const NOW_BESIDE_FUTURE = 66;
const NOW_ALONE = 96;
const LEAST_WIDTH = 0.9;
const PERCENT_PER_TICK = 8;
const PERCENT_PER_NARROW_TICK = 17;
const NARROW = "(max-width: 760px)";
const LAST_LABEL_START = 33;
const GROUPS_SHOWN = 3;
const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 36e5, 864e5];
const STEPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((count) => [count * SECOND, count * MINUTE]),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 5, 10, 20, 30, 90, 365, 1825, 7300].map((count) => count * DAY),
].sort((a, b) => a - b);

const percent = (value) => `${value.toFixed(2)}%`;
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

/** The segments that hold something readable. A start that lies within one dates it. */
function filled({ segments = [], start_offset: start, first_ms: firstMs }) {
  return segments
    .filter((each) => each.size_bytes > 0 && each.next_offset > start)
    .map((each) => (isEndless(each.removal_at_ms) ? { ...each, removal_at_ms: null } : each))
    .map((each) => (each.base_offset < start ? { ...each, first_ms: firstMs, readable_from: start } : each));
}

/** Past and future have a scale each: an hour of data may be kept for a month. */
function makeAxis(partitions, nowMs, undoables) {
  const segments = partitions.flatMap(filled);
  const dated = segments.map((each) => each.first_ms ?? each.newest_ms).filter((ms) => ms !== null);
  const removals = [...segments.map((each) => each.removal_at_ms), ...undoables.map((each) => each.until_ms)].filter((ms) => ms !== null);
  const past = Math.max(10 * SECOND, nowMs - Math.min(nowMs, ...dated)) * 1.02;
  const future = Math.max(10 * SECOND, Math.max(nowMs, ...removals) - nowMs) * 1.06;
  const now = removals.length ? NOW_BESIDE_FUTURE : NOW_ALONE;
  const place = (ms) => now + (ms - nowMs) * (ms <= nowMs ? now / past : (100 - now) / future);
  const ticks = (length, width, sign) => {
    const least = (length * (matchMedia(NARROW).matches ? PERCENT_PER_NARROW_TICK : PERCENT_PER_TICK)) / width;
    const step = STEPS.find((each) => each >= least) ?? least;
    return Array.from({ length: Math.floor(length / step) }, (_, at) => nowMs + sign * (at + 1) * step);
  };
  const marks = [...ticks(past, now, -1), ...(removals.length ? ticks(future, 100 - now, 1) : [])];
  return { now, nowMs, place, ticks: marks.filter((ms) => Math.abs(place(ms) - 50) < 47) };
}

/** Each segment's stretch. Timestamps may coincide or run backwards; bars keep the log's order and stay apart. */
function layOut(segments, axis) {
  const least = Math.min(LEAST_WIDTH, axis.now / (2 * segments.length));
  let edge = 0;
  const bars = segments.map((segment) => {
    const place = (ms) => (ms === null ? edge : axis.place(Math.min(ms, axis.nowMs)));
    const left = Math.max(edge, place(segment.first_ms));
    edge = Math.max(left + least, place(segment.newest_ms));
    return { segment, left, right: edge };
  });
  edge = axis.now;
  for (const bar of [...bars].reverse()) {
    bar.right = Math.min(bar.right, edge);
    edge = bar.left = Math.min(bar.left, bar.right - least);
  }
  return bars;
}

/** Within a segment, offsets are taken to be spread evenly. */
function placeOfOffset(bars, offset, axis) {
  const bar = bars.find(({ segment }) => offset < segment.next_offset);
  if (!bar) return bars.at(-1)?.right ?? axis.now;
  const first = bar.segment.readable_from ?? bar.segment.base_offset;
  const share = (offset - first) / Math.max(1, bar.segment.next_offset - first);
  return bar.left + clamp(share, 0, 1) * (bar.right - bar.left);
}

const stretch = (left, right) => ({ left: percent(left), width: percent(Math.max(0, right - left)) });

function describe(segment, compact, nowMs) {
  const { first_ms: first, newest_ms: newest, removal_at_ms: removal } = segment;
  const name = segment.count > 1 ? counted(segment.count, "segment") : segment.active ? "Active segment" : "Segment";
  return [
    `${name}: offsets ${number(segment.base_offset)} to ${number(segment.next_offset - 1)}`,
    `${counted(segment.records, "record")}, ${size(segment.size_bytes)}`,
    segment.readable_from && `Only those from offset ${number(segment.readable_from)} can still be read`,
    compact && (segment.dirty ? "Dirty: not compacted yet" : "Clean: compacted"),
    first !== null && `First record: ${moment(first)}, ${relative(first, nowMs)}`,
    newest !== null && `Newest record: ${moment(newest)}, ${relative(newest, nowMs)}`,
    removal === null ? "No removal is due" : `Gone ${due(removal, nowMs)}, at ${moment(removal)}`,
  ].filter(Boolean).join("\n");
}

/** Tab stops at one segment of each partition, and the arrow keys lead to the others. */
function drawSegment({ segment, left, right }, isFirst, compact, axis) {
  const tip = describe(segment, compact, axis.nowMs);
  const kind = compact ? (segment.dirty ? "dirty" : "clean") : "kept";
  const removal = segment.removal_at_ms;
  const expiry = removal !== null && { left: percent(axis.place(Math.max(removal, axis.nowMs))) };
  return element(
    ".segment",
    { "data-tip": tip, "data-key": segment.base_offset },
    element(`.bar.${kind}.${segment.active ? "active" : ""}`, { style: stretch(left, right), tabindex: isFirst ? 0 : -1, role: "img", "aria-label": tip }),
    expiry && element(".expiry", { style: expiry }),
  );
}

export function moveAlongTrack(event) {
  const way = { ArrowLeft: "previousElementSibling", ArrowRight: "nextElementSibling" }[event.key];
  event.target.closest(".segment")?.[way]?.querySelector(".bar")?.focus();
}

function drawGroup([name, group], left, right, nowMs) {
  const facts = [
    group.lag ? `${number(group.lag)} behind` : "up to date",
    group.expired_unread > 0 && `${number(group.expired_unread)} expired unread`,
    group.loss_at_ms !== null && !isEndless(group.loss_at_ms) && `loses data ${due(group.loss_at_ms, nowMs)}`,
  ].filter(Boolean).join(" · ");
  const side = left > LAST_LABEL_START ? { right: percent(100 - right) } : { left: percent(left) };
  return element(
    `.group.${group.expired_unread > 0 ? "losing" : ""}`,
    { "data-tip": `${name}\nCommitted offset ${number(group.offset)}\n${facts}`, "data-key": name, tabindex: 0 },
    element(".unread", { style: stretch(left, right) }),
    element(".group-label", { style: side }, longName(name), element("span.facts", facts)),
  );
}

function drawGroups(partition, placeOf, axis, allGroups) {
  const groups = Object.entries(partition.groups).sort(([, a], [, b]) => a.offset - b.offset);
  const shown = allGroups ? groups : groups.slice(0, GROUPS_SHOWN);
  const end = placeOf(partition.high_watermark);
  return [
    shown.map((each) => drawGroup(each, placeOf(each[1].offset), end, axis.nowMs)),
    groups.length > shown.length && element("button.more", `Show ${counted(groups.length - shown.length, "more group")}`),
  ];
}

/** The cleaner's reasons, in the broker's own words. */
function reasons(partition, options) {
  if (!partition?.records) return "";
  return [options.topic.delete && partition.retention.message, partition.compaction?.message].filter(Boolean).join(" ");
}

function drawPartition(partition, why, axis, { topic, losses, allGroups, groupsUnknown }) {
  const name = element("b", `Partition ${partition.partition}`);
  if (partition.error) return element(".partition", element(".label", name), element("p.error", partition.message));
  const bars = layOut(filled(partition), axis);
  const placeOf = (offset) => placeOfOffset(bars, offset, axis);
  const { new_start_offset: cut = 0, compacted_to: compactedTo = null } = losses.get(partition.partition) ?? {};
  const over = (kind, start, end) => bars.length > 0 && start < end && element(kind, { style: stretch(placeOf(start), placeOf(end)) });
  const offsets = `Starts at offset ${number(partition.start_offset)}, ends at ${number(partition.end_offset)}`;
  return element(
    ".partition",
    element(
      ".label",
      { "data-tip": offsets, tabindex: 0 },
      name,
      element("span", counted(partition.records, "record")),
      element("span", size(partition.size_bytes)),
    ),
    element(
      ".lanes",
      element(
        ".track",
        bars.map((bar, at) => drawSegment(bar, at === 0, topic.compact, axis)),
        !bars.length && element("span.empty", "Empty"),
        over(".cut", partition.start_offset, cut),
        over(".thinned", Math.max(cut, partition.start_offset), compactedTo),
        over(".held", partition.held_from ?? Infinity, partition.high_watermark),
      ),
      drawGroups(partition, placeOf, axis, allGroups),
      groupsUnknown && element("p.error.unknown", "Groups' positions are unknown"),
      why && element("p.why", element("span", why)),
    ),
  );
}

/** Erasures, and the time for which each change can be undone. They are of the whole topic. */
function drawEvents({ erasures, undoables }, axis) {
  const place = (ms) => clamp(axis.place(ms), 0, 100);
  const mark = (kind, style, tip) => element(kind, { style, "data-tip": tip, tabindex: 0, role: "img", "aria-label": tip });
  const marks = [
    undoables.map((each) => mark(".window", stretch(place(each.at_ms), place(each.until_ms)), `Can be undone until ${moment(each.until_ms)}\n${each.message}`)),
    erasures.map((each) => mark(".erased", { left: percent(place(each.at_ms)) }, `Erasure, ${relative(each.at_ms, axis.nowMs)}\n${each.message}`)),
  ].flat();
  return marks.length > 0 && element(".events", element(".label", element("b", "Requests")), element(".track", marks));
}

/** `options.losses` maps a partition to what a dry run says of it. */
export function drawTimeline(partitions, nowMs, options) {
  const axis = makeAxis(partitions, nowMs, options.undoables);
  const tick = (ms, kind) =>
    element(`.tick.${kind}`, { style: { left: percent(axis.place(ms)) } }, element("span", relative(ms, nowMs)));
  return [
    element(
      ".grid",
      { "aria-hidden": "true" },
      element(".future", { style: stretch(axis.now, 100) }),
      axis.ticks.map((ms) => tick(ms, "")),
      tick(nowMs, "now"),
    ),
    drawEvents(options, axis),
    partitions.map((partition, at) => {
      const why = reasons(partition, options);
      return drawPartition(partition, why === reasons(partitions[at - 1], options) ? "" : why, axis, options);
    }),
  ];
}

export function drawLegend({ topic: { compact, held_by: heldBy }, losses, erasures, undoables }) {
  const foreseen = [...losses.values()];
  const keys = [
    ...(compact ? [["bar.clean", "clean"], ["bar.dirty", "dirty"]] : [["bar.kept", "segment"]]),
    [`bar.active.${compact ? "dirty" : "kept"}`, "active"],
    ["expiry", "when it goes"],
    ["unread", "unread"],
    heldBy.length && ["held", "held"],
    erasures.length && ["erased", "erasure"],
    undoables.length && ["window", "can be undone"],
    foreseen.some((each) => each.new_start_offset > each.start_offset) && ["cut", "would go"],
    foreseen.some((each) => each.compacted_to) && ["thinned", "would be compacted"],
  ];
  return keys.filter(Boolean).map(([kind, meaning]) => element("li", element(`i.${kind}`), meaning));
}
