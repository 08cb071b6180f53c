import pytest

from cordwood.records import engine, twin


@pytest.fixture(scope="session")
def kernel():
    return pytest.importorskip("cordwood.records._kernel", reason="the kernel is not built")


@pytest.fixture(scope="module", params=["kernel", "twin"])
def loops(request):
    """Runs the module's tests on each engine in turn."""
    chosen = twin if request.param == "twin" else request.getfixturevalue("kernel")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "loops", chosen)
        yield chosen
