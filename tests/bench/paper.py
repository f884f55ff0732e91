"""Paper trading's own time beside the live path's, through stdio. The fill's delay is subtracted."""

from collections import defaultdict

from fly.paper.executor import FILL_DELAY_SECONDS
from tests.bench.timing import compute_medians, print_table, start_environment
from tests.support.servers import SEND_INTERVAL_SECONDS

WARM_ROUNDS = 7


def measure_calls(chain, server, timing_proxy, tokens):
    """The medians of the warm calls, by label."""
    samples = defaultdict(list)

    def call_tool(label, tool, **arguments):
        result, sample = timing_proxy.measure_call(lambda: server.call_tool_checked(tool, **arguments))
        if tool == "send_prepared" and result.get("paper"):
            sample = sample._replace(own_ms=sample.own_ms - FILL_DELAY_SECONDS * 1000)
        samples[label].append(sample)
        return result

    for _ in range(1 + WARM_ROUNDS):
        for side, amount in (("buy", "0.001"), ("sell", "all")):
            for venue, token in tokens.items():
                server.servers.skip_send_interval()
                chain.advance_time(SEND_INTERVAL_SECONDS)
                order = {"token": token, "side": side, "amount": amount}
                plan = call_tool(f"prepare_trade, {venue} {side}", "prepare_trade", **order)
                call_tool(f"send_prepared, {venue} {side}", "send_prepared", prepared_id=plan["prepared_id"])
            for tool in ("positions", "balances") if side == "buy" else ():
                call_tool(tool, tool)
    server.kill()
    return {label: compute_medians(each[1:]) for label, each in samples.items()}


def run_benchmark():
    with start_environment() as (chain, servers, timing_proxy):
        key, results = chain.create_funded_key(), []
        tokens = {"curve": chain.tokens["GLOW"], "V3 pool": chain.launch_token(key, launchpad="pons-v3")}
        for paper_balances in (None, "ETH=1"):
            server = servers.start_server(
                chain, key, RPC_URL=timing_proxy.url, PAPER=paper_balances, ALLOW_STRATEGIES=0
            )
            results.append(measure_calls(chain, server, timing_proxy, tokens))
    rows = (
        [
            label,
            *(each[label].own_ms for each in results),
            *(f"{each[label].trip_count} ({each[label].call_count})" for each in results),
        ]
        for label in results[0]
    )
    print_table(["Tool", "Own ms, live", "Own ms, paper", "Trips (calls), live", "Trips (calls), paper"], rows)
