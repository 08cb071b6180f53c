"""The client's side of consumer groups."""
