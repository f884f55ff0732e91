"""The data property: a complete result equals the chain up to its `confirmed_to_block`, and later errors clear."""

import shutil
from contextlib import closing

from tests.nodes.chain_control import CONFIRMATION_SECONDS, REFETCH_SECONDS, get_head, mine_blocks
from tests.nodes.load_balancer import Backend, LoadBalancer
from tests.nodes.simulation.comparison import Query, compare_complete_result, compare_confirmed_part

# Fewer than a page of positions or of launches, so that no row moves to another page.
MAX_TOKEN_COUNT = 5


class ReferenceServer:
    """Answers each query from an empty index, on a healthy node whose head is the given block."""

    def __init__(self, environment):
        self._balancer = LoadBalancer(environment.chain.env["FLY_RPC_URL"])
        self._state_directory = environment.servers.home / "reference"
        self._server = environment.servers.start_server(
            environment.chain, RPC_URL=self._balancer.url, STATE_DIR=self._state_directory
        )

    def get_result(self, query, head):
        shutil.rmtree(self._state_directory / "index", ignore_errors=True)
        self._balancer.set_backend(Backend(head))
        return self._server.call_tool(query.tool, **query.arguments)

    def close(self):
        self._server.kill()
        self._balancer.close()


def check_browsing(environment, round_count):
    for _ in range(2):
        environment.trade_token(environment.launch_token())
    environment.advance_clocks(CONFIRMATION_SECONDS)
    environment.start_server()
    with closing(ReferenceServer(environment)) as reference:
        for round_index in range(round_count):
            _run_round(environment, reference, has_reorganisation=round_index % 2 == 1)
        environment.advance_clocks(CONFIRMATION_SECONDS)
        for query in _list_queries(environment):
            confirmed_block = _check_healthy_result(environment, reference, query)["covers"]["confirmed_to_block"]
            is_confirmed = confirmed_block >= max(environment.last_event_blocks.values())
            environment.require(is_confirmed, f"{query} is confirmed only to block {confirmed_block}.")


def _run_round(environment, reference, has_reorganisation):
    """Activity and queries during faults; then every query on a healthy node."""
    rng = environment.rng
    if has_reorganisation:
        environment.take_snapshot()
    for step_index in range(3):
        environment.change_modes()
        if has_reorganisation and step_index == 2:
            environment.reorganize_chain()
        _change_market(environment)
        if rng.random() < 0.2:
            environment.start_server()
        for _ in range(2):
            for query in rng.sample(_list_queries(environment), 3):
                _check_result_during_faults(environment, reference, query)
            environment.advance_clocks(rng.choice((1, 3, 40, 120, 280, CONFIRMATION_SECONDS)))
    environment.faults.clear_faults()
    if environment.get_wall_time() - environment.last_burst_time < 2 * CONFIRMATION_SECONDS:
        environment.advance_clocks(REFETCH_SECONDS)
    for query in _list_queries(environment):
        _check_healthy_result(environment, reference, query)


def _change_market(environment):
    rng = environment.rng
    if len(environment.tokens) < MAX_TOKEN_COUNT and rng.random() < 0.3:
        environment.launch_token()
    token, draw = rng.choice(environment.tokens), rng.random()
    if draw < 0.08:
        environment.buy_in_burst(token)
    elif draw < 0.16:
        environment.graduate_token(token)
    for _ in range(rng.randint(1, 3)):
        environment.trade_token(token)
    if rng.random() < 0.5:
        mine_blocks(environment.chain, 25)


def _list_queries(environment):
    """All of a creator's tokens appear in an inspection, as its earlier launches."""
    tokens, address = environment.tokens, environment.chain.get_address
    return [
        Query("list_launches", {"creator": address(environment.creator_key)}, tokens),
        Query("list_launches", {"search": "Token "}, tokens),
        Query("list_launches", {"creator": address(environment.creator_key), "filters": ["buyers>=0"]}, tokens),
        Query("positions", {"wallet": address(environment.trader_key)}, tokens),
        *(Query("price_history", {"token": token, "window": "all"}, [token]) for token in tokens),
        *(Query("inspect_launch", {"token": token}, tokens[: index + 1]) for index, token in enumerate(tokens)),
    ]


def _call_tool(environment, query):
    result = environment.server.call_tool(query.tool, **query.arguments)
    environment.record(f"{query.tool} {query.arguments}: {result.get('covers') or result}")
    return result


def _check_result_during_faults(environment, reference, query):
    result, counts = _call_tool(environment, query), environment.counts
    if not result.get("covers", {}).get("complete"):
        environment.require(result.get("error") != "internal", f"{query} failed: {result}")
        counts[f"during faults: {result.get('error', 'incomplete')}"] += 1
        return
    confirmed_block = result["covers"]["confirmed_to_block"]
    expected = reference.get_result(query, get_head(environment.chain))
    if all(environment.last_event_blocks[token] <= confirmed_block for token in query.tokens):
        differences = compare_complete_result(result, expected)
        counts["during faults: compared wholly"] += 1
    elif "error" not in (confirmed_expected := reference.get_result(query, confirmed_block)):
        differences = compare_confirmed_part(query, result, expected, confirmed_expected)
        counts["during faults: compared to the confirmed block"] += 1
    else:  # the token's launch is provisional itself
        differences = []
        counts["during faults: nothing confirmed"] += 1
    environment.require(not differences, f"{query} is complete to block {confirmed_block}, but {differences}")


def _check_healthy_result(environment, reference, query):
    result, head = _call_tool(environment, query), get_head(environment.chain)
    differences = compare_complete_result(result, reference.get_result(query, head))
    environment.require(not differences, f"{query} on a healthy node: {differences}")
    is_complete = "covers" in result and (result["covers"]["complete"], result["covers"]["to_block"]) == (True, head)
    environment.require(is_complete, f"{query} on a healthy node is not complete to block {head}: {result}")
    environment.counts["on a healthy node: compared wholly"] += 1
    return result
