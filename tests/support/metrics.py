"""Reads a broker's /metrics with Prometheus's own parser."""

import contextlib
import http.client

from prometheus_client.parser import text_string_to_metric_families

from support.waiting import PATIENCE_SECONDS


def get(address, path):
    """The response, with its body as `text`."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


class Metrics:
    def __init__(self, address):
        response = get(address, "/metrics")
        assert response.status == 200, response.text
        self.families = list(text_string_to_metric_families(response.text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def values(self, name, **labels):
        """Of every series of `cordwood_<name>` that has these labels."""
        wanted = {key: str(value) for key, value in labels.items()}.items()
        named = (each for each in self.samples if each.name == f"cordwood_{name}")
        return [each.value for each in named if wanted <= each.labels.items()]

    def value(self, name, **labels):
        (only,) = self.values(name, **labels)
        return only
