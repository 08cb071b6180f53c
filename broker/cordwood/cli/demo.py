"""`cordwood demo`: a tour of real commands, on a broker that is thrown away afterwards."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from cordwood.cli import READY
from cordwood_client.errors import BrokerNotAvailable, CordwoodError
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.reports import WOULD_LOSE_DATA
from cordwood_client.tools.runner import run

_CORDWOOD = [sys.executable, "-P", "-m", "cordwood"]
_BOLD, _COMMAND, _REMARK = "1", "1;36", "33"

# A line is a heading (=), a remark (#) or a command.
_TOUR = r"""
= 1. Time retention
# Keep orders for a week. Write two today, and one five days from now.
cordwood topics --create --topic orders --config retention.ms=7d
printf 'tea\nscone\n' | cordwood console-producer --topic orders
cordwood clock advance 5d
echo coffee | cordwood console-producer --topic orders
# Three days later the first two are gone, and the broker says why.
cordwood clock advance 3d
cordwood console-consumer --topic orders --from-beginning --exit-at-end
cordwood explain --topic orders --offset 0

= 2. Extending a retention
# The coffee has four days left. A longer limit also covers what is already written.
cordwood explain --topic orders --offset 2
cordwood configs --alter --topic orders --add-config retention.ms=30d
cordwood clock advance 10d
cordwood console-consumer --topic orders --from-beginning --exit-at-end
# Going back to a week would lose it. A dry run says so, and changes nothing.
cordwood configs --alter --topic orders --add-config retention.ms=7d --dry-run

= 3. Size retention
# Keep at most 100 KiB in each partition, and write about four times that.
cordwood topics --create --topic clicks --config retention.bytes=100KiB
seq -f 'click-%g' 20000 | cordwood console-producer --topic clicks
cordwood clock advance 1s
cordwood explain --topic clicks

= 4. Compaction
# Keep the latest value of each key. Ann moves twice.
cordwood topics --create --topic homes --config cleanup.policy=compact
printf 'ann\tOslo\nbob\tLima\nann\tRome\nann\tKyiv\n' | cordwood console-producer --topic homes --property parse.key=true
cordwood clock advance 1m
cordwood console-consumer --topic homes --from-beginning --exit-at-end --property print.key=true

= 5. Erasing a key
# Bob asks to be forgotten. His address is in a file now, and afterwards in none.
grep -r -l Lima "$DATA" | wc -l
cordwood erase --topic homes --key bob --verify
grep -r -l Lima "$DATA" | wc -l

= 6. A budget for the disk
# Allow the broker 20 MiB in all, and write 40 MB. The oldest records of topics with a limit make room.
cordwood configs --alter --broker-defaults --add-config cordwood.disk.budget=20MiB
cordwood topics --create --topic sensors
seq -f '%0999.0f' 40000 | cordwood console-producer --topic sensors
du -sm "$DATA" | cut -f 1

= 7. What went, and why
cordwood history
"""  # noqa: E501


def main(argv: list[str]) -> int:
    Parser("demo", "Show retention, compaction and erasure on a throwaway broker.").parse(argv)
    return run(_demonstrate)


def _demonstrate() -> None:
    # The user's own settings, or broker, must not get into the tour.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CORDWOOD_")}
    with _throwaway_broker(environment) as (address, directory):
        _say(f"A real broker is running on {address}, with a temporary directory and a simulated clock.")
        for line in filter(None, _TOUR.splitlines()):
            if line.startswith("="):
                _say(f"\n\n{line[2:]}\n{'=' * len(line[2:])}", _BOLD)
            elif line.startswith("#"):
                _say(f"\n{line}", _REMARK)
            else:
                _perform(line, {**environment, "CORDWOOD_BOOTSTRAP_SERVER": address, "DATA": directory})
    _say_what_next()


@contextlib.contextmanager
def _throwaway_broker(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yields its address and its data directory."""
    with (
        tempfile.TemporaryDirectory(prefix="cordwood-demo-") as directory,
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            [*_CORDWOOD, "serve", "--simulated-clock", "--listen", "127.0.0.1:0", "--data-dir", directory],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
            text=True,
        ) as broker,
    ):
        try:
            assert broker.stdout
            if not (line := broker.stdout.readline()).startswith(READY):
                log.seek(0)
                raise BrokerNotAvailable(f"The demo's broker did not start. It said: {log.read().strip()}")
            yield line.removeprefix(READY).strip(), directory
        finally:
            broker.kill()
            broker.wait()


def _perform(command: str, environment: Mapping[str, str]) -> None:
    _say(f"$ {command}", _COMMAND)
    with subprocess.Popen(
        ["/bin/sh", "-c", f'cordwood() {{ {shlex.join(_CORDWOOD)} "$@"; }}; {command}'],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            output, _ = shell.communicate()
        except BaseException:
            with contextlib.suppress(OSError):
                os.killpg(shell.pid, signal.SIGKILL)
            raise
    for line in output.splitlines():
        _say(f"  {line}".rstrip())
    if shell.returncode != (WOULD_LOSE_DATA if "--dry-run" in command else 0):
        raise CordwoodError(f"The demo stops here, as that command exited with status {shell.returncode}.")


def _say_what_next() -> None:
    cordwood = _command_as_typed()
    _say("\n\nYour turn\n=========", _BOLD)
    _say("The demo's broker and its data are gone. Start your own:\n")
    _say(f"  {cordwood} serve", _COMMAND)
    _say("\nKafka clients connect to localhost:9092, and http://localhost:9092 shows what it holds.")
    _say("In another terminal:\n")
    _say(f"  {cordwood} topics --create --topic orders --config retention.ms=1h", _COMMAND)
    _say(f"  echo hello | {cordwood} console-producer --topic orders", _COMMAND)
    _say(f"  {cordwood} explain --topic orders", _COMMAND)


def _command_as_typed() -> str:
    """What runs this installation from the user's shell, whose PATH may have another or none."""
    script = Path(sysconfig.get_path("scripts"), "cordwood")
    if Path(sys.argv[0]).name == "cordwood":
        script = Path(sys.argv[0]).absolute()
    if not script.exists():
        return shlex.join([sys.executable, "-m", "cordwood"])
    if (on_path := shutil.which("cordwood")) and script.samefile(on_path):
        return "cordwood"
    return shlex.quote(str(script))  # In full, since the other terminal may start anywhere.


def _say(text: str, style: str = "") -> None:
    coloured = style and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(f"\x1b[{style}m{text}\x1b[0m" if coloured else text, flush=True)
