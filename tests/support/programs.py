"""Outside programs that some tests need."""

import os
import shutil

import pytest

_INSTALL = {
    "java": "Java 17 or later (apt install default-jdk-headless; brew install openjdk)",
    "mvn": "Maven (apt install maven; brew install maven)",
    "kcat": "kcat (apt install kcat; brew install kcat)",
    "go": "Go (apt install golang-go; brew install go)",
    "node": "Node.js (apt install nodejs; brew install node)",
    "npm": "npm (apt install npm; brew install node)",
    "chromium": "Chromium (apt install chromium; brew install chromium)",
    "chromedriver": "ChromeDriver (apt install chromium-driver; brew install chromedriver)",
    "etcd": "etcd (apt install etcd-server; brew install etcd)",
    "etcdctl": "etcdctl (apt install etcd-client; brew install etcd)",
    "docker-compose": "Docker Compose 2 (conda install -c conda-forge docker-compose)",
    "promtool": "promtool (apt install prometheus; brew install prometheus)",
    "cc": "a C compiler (apt install gcc; xcode-select --install)",
}


def require(*programs: str) -> None:
    """Skip the test, or the module, unless every program is on PATH. In CI a missing one is a failure."""
    missing = [_INSTALL.get(program, program) for program in programs if shutil.which(program) is None]
    if not missing:
        return
    reason = f"Install {' and '.join(missing)} to run this test."
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)
