"""`cordwood dump-log`: prints segment and index files, ours or Kafka's, as kafka-dump-log does."""

import argparse
from pathlib import Path

from cordwood.cli.dump_log.decoders import DECODER_CLASSES, decoder_name
from cordwood.cli.dump_log.indexes import ENTRY_FORMATS, check_index_form, dump_index
from cordwood.cli.dump_log.segments import dump_segment
from cordwood_client.errors import InvalidRequest
from cordwood_client.tools.arguments import Parser, notice, size_bytes
from cordwood_client.tools.runner import run

# For logs that only Kafka writes.
_IDLE_DECODERS = (
    "--cluster-metadata-decoder",
    "--remote-log-metadata-decoder",
    "--share-group-state-decoder",
)


def main(argv: list[str]) -> int:
    options = _parse(argv)
    return run(lambda: _dump_files(options))


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser("dump-log", "Print the contents of segment and index files. Needs no broker.")
    add = parser.add_argument
    add("--files", required=True, metavar="A,B", help=".log, .index or .timeindex files")
    add("--deep-iteration", action="store_true", help="print each record, not only each batch")
    add("--print-data-log", action="store_true", help="print each record with its key and value")
    add("--skip-record-metadata", action="store_true", help="leave out records' offsets, times and sizes")
    add("--max-bytes", type=size_bytes, metavar="SIZE", help="read only this much of each .log file")
    add("--max-message-size", type=size_bytes, metavar="SIZE", help="not needed: any size can be read")
    add("--index-sanity-check", action="store_true", help="only check that an .index is well formed")
    add(
        "--verify-index-only", action="store_true", help="check indexes against the .log, printing no entries"
    )
    for part in ("key", "value"):
        add(
            f"--{part}-decoder-class",
            metavar="CLASS",
            help="Kafka's StringDecoder, IntegerDecoder or LongDecoder",
        )
    for flag, topic in (("offsets", "__consumer_offsets"), ("transaction-log", "__transaction_state")):
        add(f"--{flag}-decoder", dest="decoder", action="store_const", const=flag, help=f"decode {topic}")
    for flag in _IDLE_DECODERS:
        add(flag, dest="idle_decoder", action="store_const", const=flag, help=argparse.SUPPRESS)

    options = parser.parse(argv)
    if options.idle_decoder:
        notice(f"Note: {options.idle_decoder} has no effect in Cordwood; records are printed as text.")
    classes = [each for each in (options.key_decoder_class, options.value_decoder_class) if each]
    for decoder in classes:
        if decoder_name(decoder) not in DECODER_CLASSES:
            parser.error(
                f"cannot load the Java class {decoder}. Use --print-data-log to print records as text"
            )
    options.print_data_log |= bool(classes or options.decoder or options.idle_decoder)
    options.deep_iteration |= options.print_data_log
    options.files = [Path(name) for name in options.files.split(",") if name]
    if not options.files:
        parser.error("--files names no file")
    return options


def _dump_files(options: argparse.Namespace) -> int:
    base_offsets = [_base_offset(path) for path in options.files]
    sound = True
    for path, base_offset in zip(options.files, base_offsets, strict=True):
        with path.open("rb") as file:
            print(f"Dumping {path}")
            if path.suffix == ".log":
                sound &= dump_segment(path, file, base_offset, options)
            elif path.suffix == ".index" and options.index_sanity_check:
                check_index_form(path, file)
            else:
                sound &= dump_index(path, file, base_offset, quiet=options.verify_index_only)
    return 0 if sound else 1


def _base_offset(path: Path) -> int:
    if path.suffix != ".log" and path.suffix not in ENTRY_FORMATS:
        raise InvalidRequest(f"Cannot dump {path}. Give a .log, .index or .timeindex file.")
    if not path.stem.isdecimal():
        raise InvalidRequest(
            f"Cannot tell the base offset of {path}. Name it as a broker does, like {0:020}{path.suffix}."
        )
    return int(path.stem)
