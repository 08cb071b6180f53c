"""The release of the distribution, shared by the broker and the client."""

VERSION = "0.1.0"
