"""Runs backtests in this process, to read the trades that a tool's result only summarizes."""

from fly.api import Fly, load_settings
from fly.backtest.request import parse_request
from fly.core.request_context import RequestContext

TIMEOUT_SECONDS = 300


class Backtester:
    def __init__(self, node, state_directory):
        self.fly = Fly(load_settings(node.env | {"FLY_STATE_DIR": str(state_directory)}))

    def run_backtest(self, **arguments):
        with RequestContext(TIMEOUT_SECONDS):
            report = self.fly.app.backtests.run_backtest(parse_request(self.fly.app.resolver, arguments))
        assert report.coverage.is_complete
        return report

    def map_trades(self, **arguments):
        """By token, including those that failed the filters."""
        return {"0x" + trade.row.token.hex(): trade for trade in self.run_backtest(**arguments).baseline}


def mine_until(chain, block):
    for _ in range(block - get_head(chain)):
        chain.contracts.rpc("evm_mine")


def get_head(chain):
    return int(chain.rpc("eth_blockNumber"), 16)
