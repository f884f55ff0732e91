import pytest

from tests.pons_v3.harness import V3Harness


@pytest.fixture
def build_harness(servers, proxy_factory, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(servers.home))
    for module in ("wallet.send_lock", "strategies.order_runner"):  # for sends from this process
        monkeypatch.setattr(f"fly.{module}.SPACING_SECONDS", 0)
    return lambda chain: V3Harness(chain, servers, proxy_factory(chain), tmp_path)


@pytest.fixture
def harness(build_harness, sandbox):
    return build_harness(sandbox)


@pytest.fixture
def fly(harness):
    return harness.create_api()
