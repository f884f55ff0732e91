"""The import rules that keep the spending promise checkable from rules/ and wallet/ alone."""

import ast
import sys
from functools import cache
from graphlib import TopologicalSorter

from tests.support.shared_data import ROOT

PACKAGE = ROOT / "fly"
# Each may import only those before it.
LAYERS = (
    *("core", "mcp", "evm", "amounts", "deployment", "chain", "rules", "wallet", "settings", "detached", "uniswap"),
    *("session", "metadata", "launchpads", "index", "trading", "analytics", "execution", "notifications", "alerts"),
    *("strategies", "paper", "backtest", "app", "tools", "api", "server", "background", "sandbox", "custody", "cli"),
)
RUNTIME_PACKAGES = {"eth_abi", "eth_keys", "eth_utils", "Crypto"}  # eth-keys raises eth-utils' errors
IO_MODULES = {"os", "sys", "time", "datetime", "sqlite3", "socket", "http", "pathlib", "random"}
NETWORK_MODULES = {
    "socket",
    "http",
    "fly.chain",
    *(f"fly.evm.{name}" for name in ("http", "rpc", "methods", "batch", "logs")),
}


@cache
def parse_sources():
    return {path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}


def get_layer(path):
    return path.split("/")[0].removesuffix(".py")


def list_imports(tree):
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return names | {name.partition(".")[0] for name in names}


def list_layer_imports(layer):
    return {name for path, tree in parse_sources().items() if get_layer(path) == layer for name in list_imports(tree)}


def list_importers(prefix):
    return {
        path for path, tree in parse_sources().items() if any(name.startswith(prefix) for name in list_imports(tree))
    }


def test_packages_have_no_cycle_and_import_only_lower_layers():
    assert {get_layer(path) for path in parse_sources()} == {"__init__", *LAYERS}
    graph = {
        layer: {name.split(".")[1] for name in list_layer_imports(layer) if name.startswith("fly.")}
        & {*LAYERS} - {layer}
        for layer in LAYERS
    }
    TopologicalSorter(graph).prepare()  # names the cycle, if there is one
    for index, layer in enumerate(LAYERS):
        assert graph[layer] <= {*LAYERS[:index]}, layer


def test_only_the_two_registries_import_a_launchpad():
    importers = list_importers("fly.launchpads.pons") | list_importers("fly.rules.decoders.pons")
    outside = {path for path in importers if not path.startswith(("launchpads/pons", "rules/decoders/pons"))}
    assert outside == {"launchpads/registry.py", "rules/decoders/registry.py"}


def test_only_the_entry_points_and_the_tools_receive_the_app():
    assert {get_layer(path) for path in list_importers("fly.app")} <= {"tools", "api", "background", "cli"}


def test_the_server_needs_three_packages_and_the_protocol_none():
    for layer in {*LAYERS} - {"sandbox", "cli"}:
        external = {name for name in list_layer_imports(layer) if "." not in name} - sys.stdlib_module_names - {"fly"}
        assert external <= (RUNTIME_PACKAGES if layer in ("evm", "wallet") else set()), layer


def test_the_rules_are_pure_and_the_wallet_has_no_network():
    assert not list_layer_imports("rules") & (IO_MODULES | NETWORK_MODULES)
    assert not list_layer_imports("wallet") & NETWORK_MODULES


def test_a_strategy_has_no_ledger_node_or_clock():
    forbidden = {"time", "fly.chain", "fly.evm.rpc", "fly.wallet.ledger", "fly.trading.hot_wallet"}
    kinds = [tree for path, tree in parse_sources().items() if path.startswith("strategies/kinds/")]
    assert len(kinds) >= 4
    assert not {name for tree in kinds for name in list_imports(tree)} & forbidden


def test_only_the_signer_signs_with_the_hot_key():
    paths = {
        path
        for path, tree in parse_sources().items()
        if any(isinstance(node, ast.Attribute) and node.attr == "sign_digest" for node in ast.walk(tree))
    }
    # The other two sign with a keystore that the user opens at the terminal: the root's, or a session owner's.
    assert paths == {"wallet/signer.py", "cli/commands/policy.py", "cli/owner_wallet.py"}


def test_only_their_commands_can_withdraw_or_adopt():
    importers = {path for path in list_importers("fly.custody") if get_layer(path) != "custody"}
    assert importers == {"cli/commands/withdraw.py", "cli/commands/adopt.py", "cli/operator_session.py"}
    assert list_importers("fly.wallet.adoption") == {"custody/adoption.py"}
    privileged = {
        path
        for path, tree in parse_sources().items()
        if any(isinstance(node, ast.keyword) and node.arg == "withdrawals_only" for node in ast.walk(tree))
    }
    assert privileged == {"custody/operator_wallet.py"}


def test_the_audited_core_has_fewer_than_3200_lines():
    paths = [path for path in parse_sources() if get_layer(path) in ("rules", "wallet")]
    assert sum(len((PACKAGE / path).read_bytes().splitlines()) for path in paths) < 3200
