"""`cordwood cluster`: etcd and several brokers, as processes on this machine."""

import argparse
import asyncio
import contextlib
import os
import shlex
import shutil
import signal
import socket
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from cordwood.cli import READY
from cordwood_client.errors import BrokerNotAvailable, InvalidConfig
from cordwood_client.tools.arguments import Parser, notice
from cordwood_client.tools.runner import run

_HOST = "127.0.0.1"
_MAX_BROKERS = 32
_STOP_SECONDS = 30


def main(argv: list[str]) -> int:
    parser = Parser("cluster", "Start etcd and several brokers on this machine. Ctrl-C stops them all.")
    parser.add_argument("--brokers", type=int, default=3, metavar="N", help="how many (default: 3)")
    parser.add_argument(
        "--data-dir", default="cordwood-cluster", metavar="DIR", help="default: ./cordwood-cluster"
    )
    parser.add_argument(
        "--port",
        type=int,
        default=9092,
        help="the first broker's; the others follow it (default: 9092; 0: any)",
    )
    parser.add_pairs("--override", help="a setting for every broker; may be repeated")
    parser.add_argument(
        "--simulated-clock", action="store_true", help="allow the cluster's clock to be advanced"
    )
    arguments = parser.parse(argv)
    if not 1 <= arguments.brokers <= _MAX_BROKERS:
        parser.error(f"--brokers must be from 1 to {_MAX_BROKERS}")
    if not 0 <= arguments.port <= 65536 - arguments.brokers:
        parser.error(f"--port must be from 0 to {65536 - arguments.brokers}")
    return run(lambda: asyncio.run(_run_until_signal(arguments)))


async def _run_until_signal(arguments: argparse.Namespace) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
    with contextlib.suppress(asyncio.CancelledError):
        await _run_cluster(arguments)


async def _run_cluster(arguments: argparse.Namespace) -> None:
    if shutil.which("etcd") is None:
        raise InvalidConfig(
            "A cluster needs etcd on PATH. Install it: apt install etcd-server, or brew install etcd."
        )
    wanted = [arguments.port and arguments.port + index for index in range(arguments.brokers)]
    *ports, etcd_port, etcd_peer_port = _free_ports([*wanted, 0, 0])
    directory = Path(arguments.data_dir).absolute()
    directory.mkdir(parents=True, exist_ok=True)
    etcd_url = f"http://{_HOST}:{etcd_port}"
    commands = [
        _broker_command(arguments, directory, node, port, etcd_url) for node, port in enumerate(ports, 1)
    ]

    with (directory / "etcd.log").open("w") as etcd_log:
        etcd_command = _etcd_command(directory, etcd_url, etcd_peer_port)
        # The brokers stop first, so that they can still leave the cluster in good order.
        async with (
            _processes([etcd_command], etcd_log.fileno()) as (etcd,),
            _processes(commands, PIPE) as brokers,
        ):
            watchers = [
                asyncio.create_task(_relay_log(node, broker)) for node, broker in enumerate(brokers, 1)
            ]
            for node, broker in enumerate(brokers, 1):
                assert broker.stdout is not None
                if not (await broker.stdout.readline()).startswith(READY.encode()):
                    await watchers[node - 1]
                    raise BrokerNotAvailable(f"Broker {node} did not start. See above, and {etcd_log.name}.")
                notice(f"Broker {node} is process {broker.pid}, on {_HOST}:{ports[node - 1]}.")
            print(READY + ",".join(f"{_HOST}:{port}" for port in ports), flush=True)
            watchers += (
                asyncio.create_task(_report_exit(*each)) for each in zip(brokers, commands, strict=True)
            )
            await etcd.wait()
            raise BrokerNotAvailable(f"etcd has stopped, so the cluster stops too. See {etcd_log.name}.")


def _free_ports(wanted: Sequence[int]) -> list[int]:
    with contextlib.ExitStack() as stack:
        ports = []
        for port in wanted:
            try:
                ports.append(stack.enter_context(socket.create_server((_HOST, port))).getsockname()[1])
            except OSError as error:
                why = os.strerror(error.errno or 0)
                raise InvalidConfig(
                    f"Cannot listen on {_HOST}:{port}: {why}. Choose other ports with --port."
                ) from None
        return ports


def _etcd_command(directory: Path, url: str, peer_port: int) -> list[str]:
    return [
        "etcd",
        f"--data-dir={directory / 'etcd'}",
        f"--listen-client-urls={url}",
        f"--advertise-client-urls={url}",
        f"--listen-peer-urls=http://{_HOST}:{peer_port}",
        "--auto-compaction-mode=revision",
        "--auto-compaction-retention=10000",
    ]


def _broker_command(
    arguments: argparse.Namespace, directory: Path, node: int, port: int, etcd_url: str
) -> list[str]:
    command = [sys.executable, "-P", "-m", "cordwood", "serve", "--node-id", str(node), "--etcd", etcd_url]
    command += ["--data-dir", str(directory / f"broker{node}"), "--listen", f"{_HOST}:{port}"]
    settings = {"default.replication.factor": min(3, arguments.brokers), **dict(arguments.override)}
    for key, value in settings.items():
        command += ["--override", f"{key}={value}"]
    return [*command, "--simulated-clock"] if arguments.simulated_clock else command


@contextlib.asynccontextmanager
async def _processes(commands: Sequence[Sequence[str]], output: int) -> AsyncIterator[list[Process]]:
    processes: list[Process] = []
    try:
        for command in commands:
            # In a session of its own, so that Ctrl-C reaches only us, and we choose the order.
            processes.append(
                await asyncio.create_subprocess_exec(
                    *command, stdin=DEVNULL, stdout=output, stderr=output, start_new_session=True
                )
            )
        yield processes
    finally:
        await asyncio.gather(*map(_stop, processes))


async def _stop(process: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.wait(), _STOP_SECONDS)
        except TimeoutError:
            process.kill()
    await process.wait()


async def _relay_log(node: int, broker: Process) -> None:
    assert broker.stderr is not None
    async for line in broker.stderr:
        notice(f"broker{node} | {line.decode(errors='replace').rstrip()}")


async def _report_exit(broker: Process, command: Sequence[str]) -> None:
    """Killing a broker is how one tries failover out, so the rest carry on."""
    if await broker.wait() != 0:
        notice(f"Process {broker.pid} has died. To bring that broker back, run:\n  {shlex.join(command)}")
