"""Kafka clients that run as programs, behind the interface that tests/interop/clients describes.

To fetch and build them ahead of time, run `python -m support.clients.programs` in tests/.
"""

import functools
import json
import re
import shutil
import subprocess
import tempfile

from support.cache import REPOSITORY, cached_directory
from support.clients.libraries import ALL_CODECS
from support.kafka import jars, run_tool
from support.programs import require

_SOURCES = REPOSITORY / "tests" / "interop" / "clients"
_BUILD_COMMANDS = {
    "franz-go": ["go", "build", "-buildvcs=false", "-o", "driver", "."],
    "kafkajs": ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"],
}
_PATIENCE_SECONDS = 120
_NULL = "<null>"


@functools.cache
def built(name):
    """A copy of that driver's folder, in which it has been built."""

    def build(directory):
        shutil.copytree(_SOURCES / name, directory)
        subprocess.run(_BUILD_COMMANDS[name], cwd=directory, check=True)

    return cached_directory(name, sorted((_SOURCES / name).iterdir()), build)


def _run(command, input=""):
    result = subprocess.run(
        list(map(str, command)), input=input, capture_output=True, encoding="utf-8", timeout=_PATIENCE_SECONDS
    )
    if result.returncode != 0:
        raise RuntimeError(f"The client exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


class _Driver:
    """A program of ours around a client library. Arguments and results travel as JSON."""

    def __init__(self, *command):
        self._command = command

    def __getattr__(self, action):
        return lambda **arguments: json.loads(_run([*self._command, action], json.dumps(arguments)))


class FranzGo(_Driver):
    codecs = ALL_CODECS

    def __init__(self, address):
        require("go")
        super().__init__(built("franz-go") / "driver", address)


class KafkaJs(_Driver):
    codecs = ("none", "gzip")

    def __init__(self, address):
        require("node", "npm")
        super().__init__("node", built("kafkajs") / "driver.js", address)


class Kcat:
    codecs = ALL_CODECS

    def __init__(self, address, properties=None):
        require("kcat")
        self._command = ["kcat", "-b", address, *_repeated("-X", *_pairs(properties or {}))]

    def produce(self, topic, records, codec):
        for key, value, headers in records:  # Headers are given for a whole run.
            flags = [flag for name, text in headers for flag in ("-H", f"{name}={text}")]
            line = f"{key or ''}\t{value or ''}\n"
            _run([*self._command, "-P", "-t", topic, "-z", codec, "-K", "\t", "-Z", *flags], line)

    def consume(self, topic, count, group, offset, fetch_bytes):
        options = ["-X", f"max.partition.fetch.bytes={fetch_bytes}", "-X", "fetch.wait.max.ms=100"]
        in_group = ["-X", "auto.offset.reset=earliest", "-G", group, topic]
        source = in_group if group else ["-C", "-t", topic, "-p", 0, "-o", offset]
        rows = []
        for each in map(
            json.loads, _run([*self._command, "-J", "-c", count, *options, *source]).splitlines()
        ):
            flat = each.get("headers", [])
            headers = [flat[at : at + 2] for at in range(0, len(flat), 2)]
            rows.append([each["offset"], each["ts"], each["key"], each["payload"], headers])
        return rows


class JavaTools:
    codecs = ALL_CODECS

    def __init__(self, address):
        require("java", "mvn")
        self._address = address

    def produce(self, topic, records, codec):
        lines = ""
        for key, value, headers in records:
            fields = ",".join(f"{name}:{text}" for name, text in headers) or None, key, value
            lines += "\t".join(_NULL if each is None else each for each in fields) + "\n"
        reader = _repeated(
            "--reader-property", "parse.key=true", "parse.headers=true", f"null.marker={_NULL}"
        )
        self.run(
            "console-producer", "--topic", topic, "--sync", "--compression-codec", codec, *reader, input=lines
        )

    def consume(self, topic, count, group, offset, fetch_bytes):
        source = ["--group", group, "--from-beginning"] if group else ["--partition", 0, "--offset", offset]
        shown = [f"print.{field}=true" for field in ("timestamp", "offset", "headers", "key")]
        options = [
            *_repeated("--formatter-property", *shown, f"null.literal={_NULL}"),
            *_repeated(
                "--command-property", f"max.partition.fetch.bytes={fetch_bytes}", "fetch.max.wait.ms=100"
            ),
        ]
        rows = []
        for line in self.run(
            "console-consumer", "--topic", topic, "--max-messages", count, *source, *options
        ).splitlines():
            timestamp, position, headers, key, value = (
                None if each == _NULL else each for each in line.split("\t")
            )
            pairs = [] if headers == "NO_HEADERS" else [each.split(":") for each in headers.split(",")]
            rows.append([int(position.split(":")[1]), int(timestamp.split(":")[1]), key, value, pairs])
        return rows

    def create(self, topic, partitions, config):
        self.run(
            "topics",
            "--create",
            "--topic",
            topic,
            "--partitions",
            partitions,
            *_repeated("--config", *_pairs(config)),
        )

    def grow(self, topic, partitions):
        self.run("topics", "--alter", "--topic", topic, "--partitions", partitions)

    def alter(self, topic, config):
        self.run("configs", "--alter", "--topic", topic, "--add-config", ",".join(_pairs(config)))

    def describe(self, topic):
        count = re.search(r"PartitionCount: (\d+)", self.run("topics", "--describe", "--topic", topic))[1]
        config = re.findall(
            r"^  (\S+?)=(\S*) ", self.run("configs", "--describe", "--topic", topic), re.MULTILINE
        )
        return int(count), dict(config)

    def delete_records(self, topic, before):
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump({"partitions": [{"topic": topic, "partition": 0, "offset": before}]}, file)
            file.flush()
            self.run("delete-records", "--offset-json-file", file.name)

    def delete(self, topic):
        self.run("topics", "--delete", "--topic", topic)

    def run(self, tool, *arguments, input=""):
        return run_tool(tool, "--bootstrap-server", self._address, *arguments, input=input).stdout


def _repeated(flag, *values):
    return [each for value in values for each in (flag, value)]


def _pairs(config):
    return [f"{name}={value}" for name, value in config.items()]


if __name__ == "__main__":
    print(jars(), *map(built, _BUILD_COMMANDS), sep="\n")
