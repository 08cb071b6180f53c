"""Apache Kafka itself, as the reference for tests and benchmarks: a broker on loopback, and its Java tools.

Call `require("java", "mvn")` first. In tests/, `python -m support.kafka` fetches the jars early.
"""

import fcntl
import functools
import hashlib
import shutil
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

from support.ports import reserve_port

REPOSITORY = Path(__file__).resolve().parents[2]
POM = REPOSITORY / "tests" / "interop" / "pom.xml"
KAFKA_VERSION = ElementTree.parse(POM).findtext("{*}properties/{*}kafka.version")

TOOLS = {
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

QUICK_START_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx512m")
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
    """The directory of Kafka's jars, fetched by whichever process asks first."""
    cache = REPOSITORY / ".cache"
    cache.mkdir(exist_ok=True)
    directory = cache / f"kafka-{KAFKA_VERSION}-{hashlib.sha256(POM.read_bytes()).hexdigest()[:8]}"
    with (cache / "kafka.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            draft = cache / "kafka.partial"
            shutil.rmtree(draft, ignore_errors=True)
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
            command = ["mvn", "--batch-mode", "--quiet", "--file", POM, goal, f"-DoutputDirectory={draft}"]
            maven = subprocess.run(command, capture_output=True, text=True)
            if maven.returncode != 0:
                raise RuntimeError(f"Maven could not fetch Kafka:\n{maven.stdout}{maven.stderr}")
            draft.rename(directory)
    return directory


def _java(main_class: str, jvm: tuple[str, ...], log_level: str) -> list[str]:
    logger = "-Dorg.slf4j.simpleLogger"
    logging = [f"{logger}.defaultLogLevel={log_level}", f"{logger}.showDateTime=true"]
    return ["java", *jvm, *logging, "-Dfile.encoding=UTF-8", "-cp", f"{jars()}/*", main_class]


def tool_command(tool: str, *args: object, jvm: tuple[str, ...] = QUICK_START_JVM) -> list[str]:
    """The command line of `kafka-<tool>.sh`, for a caller that manages the process itself."""
    return [*_java(TOOLS[tool], jvm, "warn"), *map(str, args)]


def run_tool(
    tool: str, *args: object, input: str = "", check: bool = True
) -> subprocess.CompletedProcess[str]:
    """Run `kafka-<tool>.sh` to its end. Unless `check` is off, a failure raises with the tool's output."""
    result = subprocess.run(
        tool_command(tool, *args), input=input, capture_output=True, encoding="utf-8", timeout=_PATIENCE_S
    )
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
        command = [*_java("kafka.Kafka", self._jvm, "info"), str(self._properties)]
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
