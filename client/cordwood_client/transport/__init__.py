"""Finds the right broker for a request, sends it over HTTP, and retries."""
