"""The release of the distribution, shared by the broker and the client."""

VERSION = "0.1.0"
TEST_KIT = "cordwood.testing"
"""The User-Agent of a test's own helpers, which no fault strikes."""
