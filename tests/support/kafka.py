"""Apache Kafka itself, as the reference for tests and benchmarks: a broker on loopback, and its Java tools.

Call `require("java", "mvn")` first. In tests/, `python -m support.kafka` fetches the jars early.
"""

import atexit
import functools
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

from support.cache import REPOSITORY, cached_directory
from support.ports import reserve_port

POM = REPOSITORY / "tests" / "interop" / "pom.xml"
KAFKA_VERSION = ElementTree.parse(POM).findtext("{*}properties/{*}kafka.version")

TOOLS = {
    "acls": "org.apache.kafka.tools.AclCommand",
    "broker-api-versions": "org.apache.kafka.tools.BrokerApiVersionsCommand",
    "console-share-consumer": "org.apache.kafka.tools.consumer.ConsoleShareConsumer",
    "features": "org.apache.kafka.tools.FeatureCommand",
    "leader-election": "org.apache.kafka.tools.LeaderElectionCommand",
    "reassign-partitions": "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
    "configs": "org.apache.kafka.tools.ConfigCommand",
    "console-consumer": "org.apache.kafka.tools.consumer.ConsoleConsumer",
    "console-producer": "org.apache.kafka.tools.ConsoleProducer",
    "consumer-groups": "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
    "consumer-perf-test": "org.apache.kafka.tools.ConsumerPerformance",
    "delete-records": "org.apache.kafka.tools.DeleteRecordsCommand",
    "dump-log": "org.apache.kafka.tools.DumpLogSegments",
    "get-offsets": "org.apache.kafka.tools.GetOffsetShell",
    "log-dirs": "org.apache.kafka.tools.LogDirsCommand",
    "producer-perf-test": "org.apache.kafka.tools.ProducerPerformance",
    "storage": "kafka.tools.StorageTool",
    "topics": "org.apache.kafka.tools.TopicCommand",
    "transactions": "org.apache.kafka.tools.TransactionsCommand",
}

QUICK_START_JVM = (
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:-PrintWarnings",  # That the next two flags are deprecated.
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-Xmn128m",
    "-Xmx512m",
)
"""Starts sooner and runs slower. Never measure Kafka under these."""

PRODUCTION_JVM = (
    "-server",
    "-Xms1G",
    "-Xmx1G",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
)
"""What Kafka's own start script passes. Benchmarks use these."""

# Without these a lone broker cannot create its internal topics, or makes each new group wait.
LONE_BROKER = {
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
}

_CLUSTER_ID = "Y29yZHdvb2QtcmVmZXJlbg"
_READY_LINE = b"Kafka Server started"
_PATIENCE_S = 180


@functools.cache
def jars() -> Path:
    """The directory of Kafka's jars."""

    def fetch(directory: Path) -> None:
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        command = ["mvn", "--batch-mode", "--quiet", "--file", POM, goal, f"-DoutputDirectory={directory}"]
        maven = subprocess.run(command, capture_output=True, text=True)
        if maven.returncode != 0:
            raise RuntimeError(f"Maven could not fetch Kafka:\n{maven.stdout}{maven.stderr}")

    return cached_directory(f"kafka-{KAFKA_VERSION}", [POM], fetch)


def compiled(source: Path) -> Path:
    """The directory of the classes of a Java program that uses Kafka's jars."""
    javac = ["javac", "-proc:none", "-cp", f"{jars()}/*", source, "-d"]
    return cached_directory(
        source.stem, [POM, source], lambda directory: subprocess.run([*javac, directory], check=True)
    )


def java_command(
    main: str | Path, jvm: tuple[str, ...] = QUICK_START_JVM, log_level: str = "warn"
) -> list[str]:
    """`main` is one of Kafka's classes, or the source file of a program of ours."""
    logger = "-Dorg.slf4j.simpleLogger"
    logging = [f"{logger}.defaultLogLevel={log_level}", f"{logger}.showDateTime=true"]
    classes = f"{jars()}/*"
    if isinstance(main, Path):
        classes, main = f"{classes}:{compiled(main)}", main.stem
    return ["java", *jvm, *logging, "-Dfile.encoding=UTF-8", "-cp", classes, main]


def tool_command(tool: str, *args: object, jvm: tuple[str, ...] = QUICK_START_JVM) -> list[str]:
    """The command line of `kafka-<tool>.sh`, for a caller that manages the process itself."""
    return [*java_command(TOOLS[tool], jvm), *map(str, args)]


class _ToolDriver:
    """One JVM that runs all the tools that this process asks for, in turn. See ToolDriver.java."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop)

    def run(self, *strings: str) -> tuple[int, str, str]:
        request = b"".join(len(each).to_bytes(4) + each for each in map(str.encode, strings))
        with self._turn:
            process = self._process or self._start()
            watchdog = threading.Timer(_PATIENCE_S, process.kill)
            watchdog.start()
            try:
                process.stdin.write(len(strings).to_bytes(4) + request)
                process.stdin.flush()
                return self._number(), self._text(), self._text()
            except BaseException:
                self._stop()  # Or the next caller would get this one's reply.
                raise
            finally:
                watchdog.cancel()

    def _start(self) -> subprocess.Popen[bytes]:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = java_command(Path(__file__).with_name("ToolDriver.java"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        self._process = subprocess.Popen(command, **pipes)
        return self._process

    def _stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._log.close()
            self._process = None

    def _number(self) -> int:
        if digits := self._process.stdout.read(4):
            return int.from_bytes(digits)
        self._log.seek(0)
        raise RuntimeError(f"A tool hung, or ended the JVM:\n{self._log.read().decode(errors='replace')}")

    def _text(self) -> str:
        return self._process.stdout.read(self._number()).decode(errors="replace")


_tool_driver = _ToolDriver()


def run_tool(
    tool: str, *args: object, input: str = "", check: bool = True
) -> subprocess.CompletedProcess[str]:
    """Run `kafka-<tool>.sh` to its end. Unless `check` is off, a failure raises with the tool's output."""
    if tool == "transactions":  # It exits without closing its client, which would go on in a shared JVM.
        command = tool_command(tool, *args)
        result = subprocess.run(command, input=input, capture_output=True, text=True, timeout=_PATIENCE_S)
    else:
        result = subprocess.CompletedProcess(args, *_tool_driver.run(input, TOOLS[tool], *map(str, args)))
    if check and result.returncode != 0:
        raise RuntimeError(f"kafka-{tool} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result


class RealKafka:
    """One Kafka process, both broker and controller, that keeps all its files under `directory`."""

    def __init__(
        self,
        directory: Path,
        settings: Mapping[str, object] | None = None,
        *,
        jvm: tuple[str, ...] = QUICK_START_JVM,
    ) -> None:
        self.log_dir = directory / "data"
        self.output = directory / "kafka.log"
        self._properties = directory / "server.properties"
        self._jvm = jvm
        self._process: subprocess.Popen[bytes] | None = None
        port, controller_port = reserve_port(), reserve_port()
        self.bootstrap_servers = f"127.0.0.1:{port}"
        self.settings = {
            "process.roles": "broker,controller",
            "node.id": "1",
            "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@127.0.0.1:{controller_port}",
            "log.dirs": str(self.log_dir),
            # Apart from the topics, so that `log_dir` can be compared with a Cordwood data directory.
            "metadata.log.dir": str(directory / "metadata"),
            **LONE_BROKER,
            **{key: str(value) for key, value in (settings or {}).items()},
        }
        """The whole of server.properties. Changes take effect at the next start."""

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        assert self._process is not None, "Kafka is not running"
        return self._process.pid

    def start(self) -> None:
        """Start the broker, on the same ports and data as before, and wait until it takes requests."""
        assert self._process is None, "Kafka is already running"
        self._properties.parent.mkdir(parents=True, exist_ok=True)
        self._properties.write_text("".join(f"{key}={value}\n" for key, value in self.settings.items()))
        if not (self.log_dir / "meta.properties").exists():
            run_tool("storage", "format", "--cluster-id", _CLUSTER_ID, "--config", self._properties)
        command = [*java_command("kafka.Kafka", self._jvm, "info"), str(self._properties)]
        with self.output.open("wb") as output:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            self._wait_until_ready(self._process)
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shut down cleanly, so that every file is closed and trimmed."""
        if self._process is not None:
            self._process.terminate()
            try:
                self._process.wait(_PATIENCE_S)
            finally:
                self.kill()

    def kill(self) -> None:
        """End the process with SIGKILL."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def _wait_until_ready(self, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while _READY_LINE not in self.output.read_bytes():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{self.output.read_text()[-4000:]}")
            time.sleep(0.05)


if __name__ == "__main__":
    print(jars())
