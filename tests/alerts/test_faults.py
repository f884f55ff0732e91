"""Every event once from fly_watch, and at least once at the webhook, under kills and node faults."""

import random
import shutil
from contextlib import closing

import pytest

from fly.sandbox.deploy import ETHER
from fly.sandbox.launchpad import BUY
from tests.alerts.harness import CLOCK_STEP_SECONDS, Watcher, get_event_key, list_posted_events, wait_until
from tests.mcp.harness import build_request
from tests.nodes.chain_control import CONFIRMATION_SECONDS, get_head, mine_blocks
from tests.nodes.load_balancer import Backend, LoadBalancer
from tests.support.proxy import HttpFault, build_rpc_error

ROUND_COUNT = 6


class FaultScenario:
    def __init__(self, chain, servers, balancer, webhook):
        self.chain, self.servers, self.balancer, self.webhook = chain, servers, balancer, webhook
        self.random = random.Random(18)
        self.creator_key, self.trader_key = chain.create_funded_key(), chain.create_funded_key()
        self.tokens = [
            chain.launch_token(self.creator_key, launchpad=launchpad, first_buy=ETHER // 10)
            for launchpad in ("pons-v2", "pons-v3")
        ]
        self.expected = []
        self.selection = {
            "events": ["launch", "graduation", "trade", "creator_sell", "match"],
            "wallets": [chain.get_address(self.trader_key)],
            "filters": ["creator_tax_bps=123"],
        }
        self.watcher = Watcher(self.start_server(), **self.selection)
        self.watcher.server.call_tool_checked("set_alert", action="add", **self.selection)

    def start_server(self):
        return self.servers.start_server(self.chain, RPC_URL=self.balancer.url, NOTIFY_URL=self.webhook.url)

    def mine_events(self):
        chain, token = self.chain, self.random.choice(self.tokens)
        launchpad = self.random.choice(("pons-v2", "pons-v3"))
        new_token = chain.launch_token(self.creator_key, launchpad=launchpad, creator_tax_bps=123)
        buy, sale = (
            chain.buy_token(self.trader_key, token, ETHER // 100),
            chain.sell_token(self.creator_key, token, ETHER),
        )
        self.expected += [("launch", new_token), ("match", new_token)]
        self.expected += [("trade", buy["transactionHash"]), ("creator_sell", sale["transactionHash"])]

    def inject_faults(self, lagging_head):
        """Each request reaches a random backend."""
        backends = [
            *[Backend()] * 3,
            Backend(lagging_head),
            Backend(logs_head=lagging_head),
            Backend(logs_head=lagging_head, range_error="header not found"),
            Backend(failure="http_502"),
            Backend(failure="disconnect"),
        ]
        self.balancer.select_backend = lambda calls: self.random.choice(backends)

    def kill_server(self):
        """During a call, whose response is lost."""
        server, arguments = self.watcher.server, self.selection | {"cursor": self.watcher.cursor, "wait_s": 5}
        server.send_message(build_request(1, "tools/call", name="fly_watch", arguments=arguments))
        server.read_message()
        server.send_message(build_request(2, "tools/call", name="fly_watch", arguments=arguments))
        server.kill()
        self.watcher.server = self.start_server()

    def reorganise_chain(self):
        """A delivered buy moves to a later block, and another takes its place."""
        chain, token, trader = self.chain, self.tokens[0], self.chain.get_address(self.trader_key)
        other_key = chain.create_funded_key()
        raw = chain.sign_transaction(self.trader_key, chain.get_curve(token), BUY(ETHER // 50, 0, trader), ETHER // 50)
        snapshot = chain.rpc("evm_snapshot")
        tx_hash = chain.contracts.wait_for_receipt(chain.rpc("eth_sendRawTransaction", raw))["transactionHash"]
        assert ("trade", tx_hash) in map(get_event_key, self.watcher.read_new_events())
        assert chain.rpc("evm_revert", snapshot)
        new_token = chain.launch_token(other_key, skip_snipe_tax=False)
        chain.buy_token(other_key, token, ETHER // 10)
        chain.contracts.wait_for_receipt(chain.rpc("eth_sendRawTransaction", raw))
        self.expected += [("trade", tx_hash), ("launch", new_token)]


def test_no_event_is_lost_or_repeated(event_chain, servers, webhook):
    with closing(LoadBalancer(event_chain.env["FLY_RPC_URL"])) as balancer:
        scenario = FaultScenario(event_chain, servers, balancer, webhook)
        watcher = scenario.watcher
        for number in range(ROUND_COUNT):
            lagging_head = get_head(event_chain)
            # The head is current and the logs are not, so this round's events turn up behind the scanned block.
            balancer.set_backend(Backend(logs_head=lagging_head))
            scenario.mine_events()
            mine_blocks(event_chain, 25)
            watcher.poll_once()
            scenario.inject_faults(lagging_head)
            (webhook.start_outage if number in (2, 3) else webhook.end_outage)()
            for _ in range(2):
                watcher.poll_once()
            if number % 3 == 0:
                scenario.kill_server()
            if number == 4:
                balancer.set_backend(Backend())
                scenario.reorganise_chain()

        # While no process runs, a token graduates, the blocks are confirmed, and the index is deleted.
        watcher.server.kill()
        balancer.set_backend(Backend())
        scenario.mine_events()
        event_chain.graduate_token(scenario.tokens[0])
        scenario.expected.append(("graduation", scenario.tokens[0]))
        event_chain.advance_time(CONFIRMATION_SECONDS)
        servers.advance_clocks(wall=CONFIRMATION_SECONDS)
        shutil.rmtree(servers.state_directory / "index")
        watcher.server = scenario.start_server()
        watcher.read_new_events()
        assert sorted(map(get_event_key, watcher.events)) == sorted(scenario.expected)

        def has_all_events():
            servers.advance_clocks(wall=1, monotonic=1)
            return {*map(get_event_key, list_posted_events(webhook))} >= {*scenario.expected}

        servers.advance_clocks(wall=CLOCK_STEP_SECONDS)
        wait_until(has_all_events)
    posted = {(event["id"], get_event_key(event)) for event in list_posted_events(webhook)}
    assert posted == {(event["id"], get_event_key(event)) for event in watcher.events}
    bodies = {}
    for body in (*webhook.rejected, *webhook.notifications):
        assert bodies.setdefault(body["id"], body) == body
    assert sum(len(body.get("events", ())) for body in bodies.values()) == len(scenario.expected)


def test_a_crossing_is_not_repeated_when_it_disappears_and_returns(event_chain, servers):
    chain, key = event_chain, event_chain.create_funded_key()
    token = chain.launch_token(key)
    raw = chain.sign_transaction(key, chain.get_curve(token), BUY(ETHER, 0, chain.get_address(key)), ETHER)
    with closing(LoadBalancer(chain.env["FLY_RPC_URL"])) as balancer:
        server = servers.start_server(chain, RPC_URL=balancer.url)
        watcher = Watcher(server, events=["match"], tokens=[token], filters=["progress_pct>=10"])
        lagging_head, snapshot = get_head(chain), chain.rpc("evm_snapshot")
        chain.contracts.wait_for_receipt(chain.rpc("eth_sendRawTransaction", raw))
        assert len(watcher.read_new_events()) == 1
        for backend in (Backend(lagging_head), Backend(logs_head=lagging_head), Backend()):
            balancer.set_backend(backend)
            assert watcher.read_new_events() == []

        assert chain.rpc("evm_revert", snapshot)
        chain.advance_time(CLOCK_STEP_SECONDS)
        assert watcher.read_new_events() == []
        chain.contracts.wait_for_receipt(chain.rpc("eth_sendRawTransaction", raw))
        assert watcher.read_new_events() == []

        chain.sell_token(key, token, chain.get_balance(chain.get_address(key), token))
        chain.buy_token(key, token, ETHER)
        assert len(watcher.read_new_events()) == 1


def test_a_late_event_survives_changes_of_the_selection(event_chain, servers):
    chain, key = event_chain, event_chain.create_funded_key()
    token = chain.launch_token(key)
    with closing(LoadBalancer(chain.env["FLY_RPC_URL"])) as balancer:
        watcher = Watcher(servers.start_server(chain, RPC_URL=balancer.url), events=["launch"])
        delivered_token = chain.launch_token(key)
        chain.buy_token(key, token, ETHER // 100)  # before any selection that includes it
        balancer.set_backend(Backend(logs_head=get_head(chain)))
        late_token = chain.launch_token(key)
        watcher.poll_once()
        for tokens in ([token], [token, delivered_token]):
            watcher.selection = {"events": ["launch", "trade"], "tokens": tokens}
            watcher.poll_once()
        balancer.set_backend(Backend())
        watcher.read_new_events()
    assert list(map(get_event_key, watcher.events)) == [("launch", delivered_token), ("launch", late_token)]


def test_a_stalled_nodes_logs_are_not_stored_under_another_nodes_head(event_chain, servers):
    chain, key = event_chain, event_chain.create_funded_key()
    with closing(LoadBalancer(node_url := chain.env["FLY_RPC_URL"])) as balancer:
        watcher = Watcher(servers.start_server(chain, RPC_URL=f"{balancer.url},{node_url}"), events=["launch"])
        balancer.set_backend(Backend(logs_head=(stalled_head := get_head(chain))))
        token = chain.launch_token(key)
        watcher.poll_once()
        chain.advance_time(CONFIRMATION_SECONDS)
        backends = iter([Backend(stalled_head)])
        balancer.select_backend = lambda calls: next(backends, Backend(failure="http_502"))
        watcher.poll_once()
        watcher.read_new_events()
    assert list(map(get_event_key, watcher.events)) == [("launch", token)]


@pytest.mark.parametrize("refuses_batch", [False, True])
def test_a_node_that_refuses_logs_to_the_latest_block_serves_every_event(
    event_chain, servers, proxy_factory, refuses_batch
):
    chain, key, proxy, standby = event_chain, event_chain.create_funded_key(), *map(proxy_factory, [event_chain] * 2)
    refused_calls = []

    def refuse_latest(call, forward):
        if call["params"][0]["toBlock"] != "latest":
            return forward(call)
        refused_calls.append(call)
        if refuses_batch:
            raise HttpFault(400)
        return build_rpc_error("toBlock must be a number", -32602)

    proxy.faults["eth_getLogs"] = refuse_latest
    server = servers.start_server(chain, RPC_URL=proxy.url if refuses_batch else f"{proxy.url},{standby.url}")
    watcher = Watcher(server, events=["launch", "trade"], wallets=[chain.get_address(key)])
    token = chain.launch_token(key)
    watcher.poll_once()
    tx_hash = chain.buy_token(key, token, ETHER // 100)["transactionHash"]
    watcher.poll_once()
    assert list(map(get_event_key, watcher.events)) == [("launch", token), ("trade", tx_hash)]
    # A cooldown would also move the exits of every instance to the standby.
    assert refused_calls and standby.calls == []
