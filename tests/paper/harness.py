"""A paper server between a node proxy and a webhook recorder."""

from decimal import Decimal

from tests.exits.harness import BROADCAST, ExitHarness

PAPER_SETTINGS = {"PAPER": "ETH=1,USDG=1000", "MAX_PER_TX": "ETH=0.2,USDG=200"}


class PaperHarness(ExitHarness):
    """`start_server` gives a paper instance, and `start_real_server` a real one on the same state directory."""

    def build_environment(self, **settings):
        shared = {"RPC_URL": self.proxy.url, "NOTIFY_URL": self.webhook.url}
        return self.servers.build_environment(self.chain, **shared | PAPER_SETTINGS | settings)

    def build_real_environment(self, **settings):
        return self.servers.build_environment(self.chain, self.key, **{"ALLOW_STRATEGIES": 1} | settings)

    def start_real_server(self, **settings):
        return self.servers.start_with_environment(self.build_real_environment(**settings))

    def advance_clocks(self, seconds, monotonic=False):
        """By default a fill's delay does not use up its call's timeout."""
        super().advance_clocks(seconds, monotonic)

    def get_paper_balances(self, server=None):
        rows = (server or self.server).call_tool_checked("balances")["balances"]
        return {row["asset"].lower(): Decimal(row["amount"]) for row in rows}

    def has_broadcast(self):
        return any(call["method"] == BROADCAST for call in self.proxy.calls)

    def run_before_fill(self, action):
        """Runs `action` once, between the next send's first quote and its fill."""
        request_count = 0

        def count_request(call, forward):
            nonlocal request_count
            request_count += 1
            if request_count == 2:
                action()
            return forward(call)

        self.proxy.faults["eth_chainId"] = count_request
