import contextlib

import pytest

pytest.register_assert_rewrite("interop.parity")

from interop.parity.brokers import Cordwood, Kafka  # noqa: E402
from interop.parity.scenario import Comparison  # noqa: E402
from interop.parity.tools import JavaTools, OurTools  # noqa: E402
from support.programs import require  # noqa: E402


@pytest.fixture(scope="session")
def selected_scenarios(request):
    functions = (getattr(item, "function", None) for item in request.session.items)
    return [test for test in functions if hasattr(test, "play")]


@pytest.fixture(scope="session")
def running_comparison(selected_scenarios, tmp_path_factory):
    require("java", "mvn")
    directory = tmp_path_factory.mktemp("parity")
    brokers = Kafka(directory / "kafka"), Cordwood(directory / "first"), Cordwood(directory / "second")
    with contextlib.ExitStack() as stack:
        for broker in brokers:
            stack.enter_context(broker.process)
        comparison = stack.enter_context(contextlib.closing(Comparison(*brokers, JavaTools(), OurTools())))
        comparison.start(selected_scenarios)
        yield comparison, stack.close


@pytest.fixture
def comparison(request, running_comparison, selected_scenarios):
    """The brokers stop after the last scenario, and do not burden the rest of the session."""
    comparison, stop = running_comparison
    yield comparison
    if request.function is selected_scenarios[-1]:
        stop()
