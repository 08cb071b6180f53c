"""The Cordwood client."""
