"""Topics as a TOML file describes them, and what it takes to make a cluster so."""
