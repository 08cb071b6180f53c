"""The console tools. Each module has `main(argv) -> int`, which the `cordwood` command calls."""
