"""A backup's directory, and the copying into it and out of it."""
