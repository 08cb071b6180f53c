"""The list that other tests hold Cordwood to is the real Kafka's."""

from support.kafka import jars
from support.kafka_definitions import LIST, defined_by
from support.programs import require


def test_the_list_has_all_that_kafka_defines():
    require("java", "mvn")
    defined, listed = defined_by(jars()), set(LIST.read_text().splitlines())
    assert defined - listed == set()
    assert {line.split()[0] for line in defined} == {line.split()[0] for line in listed}
