"""The keys, flags and classes of Kafka 0.11 to 4.4, as its own jars define them.

`python -m support.kafka_definitions`, run in `tests`, fetches each release and writes the list anew.
"""

import functools
import subprocess
import tempfile
from pathlib import Path

from support.kafka import POM, QUICK_START_JVM, compiled, jars

DIRECTORY = POM.with_name("definitions")
LIST = DIRECTORY / "kafka.txt"
EARLIER_RELEASES = (
    "0.11.0.3", "1.0.2", "1.1.1", "2.0.1", "2.1.1", "2.2.2", "2.3.1", "2.4.1", "2.5.1", "2.6.3", "2.7.2",
    "2.8.2", "3.0.2", "3.1.2", "3.2.3", "3.3.2", "3.4.1", "3.5.2", "3.6.2", "3.7.2", "3.8.1", "3.9.1",
    "4.0.0", "4.1.0", "4.2.0", "4.3.0",
)  # fmt: skip


@functools.cache
def listed(kind):
    """The entries of one kind, such as `broker`, `formatter` or a tool's name."""
    lines = (line.partition(" ") for line in LIST.read_text().splitlines())
    entries = [entry for first, _, entry in lines if first == kind]
    assert entries, kind
    return entries


def keys(kind):
    return sorted({entry.partition("=")[0] for entry in listed(kind)})


def defaults(kind):
    """Pairs of a key and a default that it has had."""
    return [tuple(entry.split("=", 1)) for entry in listed(kind) if "=" in entry]


def defined_by(directory):
    """The lines for the Kafka whose jars are in this directory."""
    classes = compiled(DIRECTORY / "Definitions.java")
    java = ["java", *QUICK_START_JVM, "-Djava.security.manager=allow", "-cp", f"{classes}:{directory}/*"]
    done = subprocess.run([*java, "Definitions"], check=True, capture_output=True, text=True)
    return set(done.stdout.splitlines())


def _fetch(version, directory):
    release = tuple(map(int, version.split(".")))
    artifacts = [f"kafka_2.{12 if release < (3, 0) else 13}", *["kafka-tools"] * (release >= (3, 4))]
    dependencies = "".join(
        f"<dependency><groupId>org.apache.kafka</groupId><artifactId>{artifact}</artifactId>"
        f"<version>{version}</version></dependency>"
        for artifact in artifacts
    )
    (pom := directory / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>cordwood</groupId><artifactId>old</artifactId>"
        f"<version>1</version><dependencies>{dependencies}</dependencies></project>"
    )
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
    subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", pom, goal], check=True)
    return directory / "target" / "dependency"


if __name__ == "__main__":
    found = defined_by(jars())
    for each in EARLIER_RELEASES:
        with tempfile.TemporaryDirectory() as scratch:
            found |= defined_by(_fetch(each, Path(scratch)))
    LIST.write_text("".join(f"{line}\n" for line in sorted(found)))
