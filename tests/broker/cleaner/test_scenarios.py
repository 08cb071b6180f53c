"""Runs scenarios/*.txt on a real broker, in both modes.

A scenario starts with `= its name`. Each line is a step or an expectation; after `kafka:` or `exact:`, for
that mode only. In `write`, `|` parts batches, `_` is no key, `-` is no value, and `@-5s` dates a record.
"""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

from cordwood.records import Codec, encode_batch, iter_headers
from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import CordwoodError
from cordwood_client.units import expand_units, parse_duration_ms
from support.clock import START_MS
from support.world import World

MODES = ("kafka", "exact")
TOPIC = "t"
PROMPT_CLEANER = {
    "log.retention.check.interval.ms": 1000,
    "log.initial.task.delay.ms": 0,
    "log.cleaner.backoff.ms": 1000,
}


class Line(NamedTuple):
    where: str
    mode: str | None
    verb: str
    words: list[str]


def scenarios():
    for path in sorted(Path(__file__).with_name("scenarios").glob("*.txt")):
        found = {}
        for number, text in enumerate(path.read_text().splitlines(), 1):
            if text.startswith("= "):
                lines = found[text[2:]] = []
            elif words := text.partition("#")[0].split():
                mode = words.pop(0)[:-1] if words[0].endswith(":") else None
                assert mode in (None, *MODES), text
                lines.append(Line(f"{path.name}:{number}", mode, words[0], words[1:]))
        for name, lines in found.items():
            for mode in lines.pop(0).words if lines[0].verb == "modes" else MODES:
                own = [line for line in lines if line.mode in (None, mode)]
                yield pytest.param(mode, own, id=f"{path.stem}: {name} ({mode})")


def settings(words):
    pairs = (word.split("=") for word in words)
    return {key: expand_units(key, value) if value else None for key, value in pairs}


def signed_ms(text):
    return -parse_duration_ms(text[1:]) if text.startswith("-") else parse_duration_ms(text.lstrip("+"))


def numbers(words):
    ranges = (re.fullmatch(r"(\d+)(?:-(\d+))?", word).groups() for word in words if word != "none")
    return [number for first, last in ranges for number in range(int(first), int(last or first) + 1)]


class Steps:
    def __init__(self, world):
        self.world = world

    @property
    def view(self):
        return self.world.log(TOPIC).view()

    async def run(self, verb, words):
        await getattr(self, verb.replace("-", "_"))(*words)
        await self.world.settle()

    async def create(self, *words):
        await self.world.create(TOPIC, settings(words))

    async def alter(self, *words):
        await self.world.alter(TOPIC, settings(words))

    async def write(self, *words, **options):
        for batch in " ".join(words).split("|"):
            await self.world.produce(TOPIC, *map(self._record, batch.split()), **options)

    async def write_with(self, option, *words):
        options = {
            "lz4": {"codec": Codec.LZ4},
            "id": {"producer_id": 7, "producer_epoch": 0, "base_sequence": 0},
        }
        await self.write(*words, **options[option])

    async def fill(self, *sizes):
        """A batch of exactly each size. `/` rolls."""
        for size in sizes:
            if size == "/":
                await self.roll()
                continue
            key = b"%04d" % self.view.end_offset
            values = (b"x" * length for length in range(max(0, int(size) - 80), int(size)))
            value = next(
                each for each in values if len(encode_batch([(key, each, 0, None)], now_ms=0)) == int(size)
            )
            await self.world.produce(TOPIC, (key, value))

    async def roll(self):
        self.world.log(TOPIC).roll()
        self.world.node.cleaner.wake(self.world.replica(TOPIC).cleaner_state)

    async def advance(self, duration):
        await self.world.service.clock.advance(ANONYMOUS, parse_duration_ms(duration))

    async def clean(self):
        await self.world.clean(TOPIC)

    async def delete_records(self, before):
        await self.world.delete_records(TOPIC, int(before))

    async def restart(self):
        await self.world.restart()

    async def refused(self, error, verb, *words):
        with pytest.raises(CordwoodError) as caught:
            await self.run(verb, words)
        assert caught.value.name == error

    async def offsets(self, *words):
        assert [record.offset for record in await self.world.read(TOPIC)] == numbers(words)

    async def records(self, *words):
        """The whole log, as `write` would give it, with dates from the start of the scenario."""
        expected = [self._record(word, START_MS) for word in words]
        assert [(each.key, each.value, each.timestamp) for each in await self.world.read(TOPIC)] == expected

    async def bounds(self, start, end):
        assert (self.view.start_offset, self.view.end_offset) == (int(start), int(end))

    async def segments(self, *words):
        assert [segment.base_offset for segment in self.view.segments] == numbers(words)

    async def cleaned_to(self, offset):
        assert self.view.cleaned_to == int(offset)

    async def batches(self, *words):
        """Each as FIRST-LAST:RECORDS, then its codec and its horizon if it has them."""
        headers = (
            header for chunk in self.view.batches(0, 1 << 60) for _, header in iter_headers(chunk.data)
        )
        assert words == tuple(
            f"{each.base_offset}-{each.last_offset}:{each.record_count}"
            + (f",{each.codec.name.lower()}" if each.codec else "")
            + ("" if each.delete_horizon is None else f",{(each.delete_horizon - START_MS) // 1000}s")
            for each in headers
        )

    async def explain(self, offset, state, reason, when="never", holder=None):
        """`when` counts from the start of the scenario."""
        fate = await self.world.service.insight.explain(ANONYMOUS, TOPIC, offset=int(offset))
        at_ms = None if when == "never" else START_MS + signed_ms(when)
        assert (fate["state"], fate["reason"], fate["removal_at_ms"]) == (state, reason, at_ms)
        assert (fate.get("held_by") or {}).get("offset") == (holder and int(holder.removeprefix("held-by=")))

    async def notes(self, *codes):
        report = await self.world.service.insight.explain(ANONYMOUS, TOPIC)
        assert [note["code"] for note in report["notes"]] == [code for code in codes if code != "none"]

    def _record(self, word, now_ms=None):
        key, value, date = re.fullmatch(r"(\w+)=([^@]*)(?:@(.+))?", word).groups()
        timestamp = (now_ms or self.world.now_ms) + (signed_ms(date) if date and date[0] in "+-" else 0)
        if date and date[0] not in "+-":
            timestamp = -1 if date == "none" else int(date)
        return None if key == "_" else key.encode(), None if value == "-" else value.encode(), timestamp


@pytest.mark.parametrize(("mode", "lines"), list(scenarios()))
async def test_scenario(mode, lines):
    broker = {**PROMPT_CLEANER, "cordwood.mode": mode}
    for line in lines:
        broker |= settings(line.words) if line.verb == "broker" else {}
    async with World(broker) as world:
        for line in (line for line in lines if line.verb != "broker"):
            try:
                await Steps(world).run(line.verb, line.words)
            except BaseException as error:
                error.add_note(f"at {line.where}")
                raise
