"""Checks of one node. Each `app` has that node as its only URL."""

import time

from fly.app import App
from fly.cli.commands.doctor.report import LOGS_ADVICE, MIN_LOG_SPAN, Finding, describe_error
from fly.core.errors import FlyError
from fly.evm import methods
from fly.evm.logs import LogFilter
from fly.evm.rpc import RpcError
from fly.evm.simulation import simulate_steps
from fly.evm.transaction import Step
from fly.trading.plans import PLACEHOLDER_WALLET

_MAX_CLOCK_SKEW_SECONDS = 60
_UNUSED_TOPICS = ["0x" + "00" * 31 + suffix for suffix in ("01", "02")]
_LIMIT_LABELS = {"batch_size": "calls a batch", "rate": "requests a second", "log_span": "blocks of logs a request"}


def check_chain_id(app: App) -> Finding:
    rpc, expected = app.chain.logs.rpc, app.deployment.chain_id
    if (chain_id := rpc.request(methods.get_chain_id())) != expected:
        message = f"{rpc.endpoint.host} serves chain {chain_id}, and the deployment is on {expected}."
        raise FlyError("wrong_chain", message)
    return Finding("ok", f"{rpc.endpoint.host} serves chain {chain_id}.")


def check_clock(app: App) -> Finding:
    skew_seconds = round(time.time() - app.chain.logs.rpc.request(methods.get_block()).timestamp)
    detail = f"This machine is {abs(skew_seconds)} s {'behind' if skew_seconds < 0 else 'ahead of'} the latest block."
    if abs(skew_seconds) > _MAX_CLOCK_SKEW_SECONDS:
        raise FlyError("clock", detail)
    return Finding("ok", detail)


def check_simulation(app: App) -> Finding:
    results = app.chain.rpc.request(
        simulate_steps([(PLACEHOLDER_WALLET, Step(PLACEHOLDER_WALLET, b"", 1))], funded_address=PLACEHOLDER_WALLET)
    )
    if results is None:
        detail = "The node has no working eth_simulateV1, so minimums come from quotes."
        if untrusted := [name for name, adapter in app.launchpads.adapters.items() if not adapter.is_trusted]:
            detail += f" On {' and '.join(untrusted)}, Fly can sell but cannot buy, launch or claim."
        return Finding("warn", detail, "Name a node that has it in FLY_RPC_URL.")
    if not results[0].succeeded:
        raise FlyError("rpc_error", "The node fails to simulate a plain transfer.")
    return Finding("ok", "The node has eth_simulateV1.")


def check_logs(app: App) -> Finding:
    """For each form of filter that browsing uses, the newest blocks and then the oldest."""
    logs, start = app.chain.logs, app.deployment.start_block
    head = logs.rpc.request(methods.get_block()).number
    spans = []
    for log_filter in _list_probe_filters(app):
        try:
            served = next(logs.iter_logs_descending(log_filter, start, max(start, head)))
            # A learned span is a lower bound, so the minimum is requested exactly.
            logs.rpc.request(log_filter.build_request(start, min(head, start + MIN_LOG_SPAN - 1)))
        except FlyError as error:
            finding = describe_error(error, LOGS_ADVICE, logs.rpc.endpoint.setting)
            span = logs.get_max_range_size(log_filter)
            if isinstance(error, RpcError) and error.kind == "range" and span:
                detail = f"{logs.rpc.endpoint.host} serves logs for about {span:,} blocks a request."
                finding = finding._replace(detail=f"{detail} Browsing needs {MIN_LOG_SPAN:,}.")
            return finding._replace(limits={"log_span": span} if span else {})
        spans.append(served.last - served.first + 1)
    return Finding("ok", f"One request covered {spans[0]:,} blocks of one contract, and {min(spans):,} of all.")


def describe_limits(app: App) -> Finding:
    """The node's limits, as this run and earlier ones have detected them."""
    (node,) = app.chain.logs.rpc.nodes
    spans = [span for each in _list_probe_filters(app) if (span := app.chain.logs.get_max_range_size(each))]
    learned = {name: node.get_limit(name) for name in ("batch_size", "rate")} | {"log_span": min(spans, default=None)}
    limits = {name: round(value, 1 if name == "rate" else None) for name, value in learned.items() if value}
    if not limits:
        return Finding("ok", f"No limit of {node.endpoint.host} has been reached.")
    described = ", ".join(f"{value:,} {_LIMIT_LABELS[name]}" for name, value in limits.items())
    return Finding("ok", f"Learned of {node.endpoint.host}: {described}.", limits=limits)


def _list_probe_filters(app: App) -> list[LogFilter]:
    """They match no log, so that only the span and the age of the blocks can cause a refusal."""
    factory = app.launchpads.get_adapter().factory
    return [LogFilter(address, [topic]) for address in (factory, None) for topic in (_UNUSED_TOPICS[0], _UNUSED_TOPICS)]
