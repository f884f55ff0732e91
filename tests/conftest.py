import os

import pytest

from fly.core import redact
from tests.support.anvil import AnvilUnavailableError, start_anvil_chain
from tests.support.chains import start_sandbox_chain
from tests.support.fork_client import fork_servers
from tests.support.proxy import Proxy
from tests.support.servers import ServerFactory
from tests.support.webhook import WebhookRecorder


@pytest.fixture(autouse=True)
def isolated_secrets():
    """Unregisters the secrets that a test registered in this process, which would mask data in later tests."""
    snapshots = [(registry, set(registry)) for registry in (redact._keys, redact._passwords, redact._urls)]
    yield
    for registry, snapshot in snapshots:
        registry.intersection_update(snapshot)
    redact._compile_secret_pattern.cache_clear()  # keyed by the count of secrets, which may now repeat


@pytest.fixture(scope="session", autouse=True)
def fork_server_pool():
    with fork_servers:
        yield


@pytest.fixture(scope="session")
def sandbox():
    with start_sandbox_chain() as chain:
        yield chain


@pytest.fixture(scope="session")
def anvil():
    try:
        with start_anvil_chain() as chain:
            yield chain
    except AnvilUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["sandbox", "anvil"])
def chain(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def servers(tmp_path):
    """Starts server processes that share one home directory and one clock, and kills them after the test."""
    with ServerFactory(tmp_path) as factory:
        yield factory


@pytest.fixture
def proxy_factory():
    proxies = []

    def start_proxy(chain):
        proxies.append(Proxy(chain.env["FLY_RPC_URL"]))
        return proxies[-1]

    yield start_proxy
    for proxy in proxies:
        proxy.close()


@pytest.fixture
def webhook():
    with WebhookRecorder() as recorder:
        yield recorder


def pytest_sessionfinish(session):
    """With NO_SKIPS, a skipped test fails the run: CI installs every optional dependency."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
