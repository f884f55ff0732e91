"""Calls the browsing tools, and selects the launch and the transaction that the send checks use."""

from fly.amounts import ETH
from fly.api import Fly
from fly.cli.commands.doctor.report import Finding
from fly.trading.plans import PLACEHOLDER_WALLET

_POSITIONS_WINDOW = "1h"  # the same requests as the default window, but fewer of them


class BrowseChecks:
    def __init__(self, fly: Fly) -> None:
        self.token: str | None = None  # a launch on its curve; set by `check_list`
        self.tx_hash: str | None = None  # of a mined trade; set by `check_price_history`
        self._fly = fly

    def check_list(self) -> Finding:
        if not any(adapter.curve_market for adapter in self._fly.app.launchpads.adapters.values()):
            return Finding("ok", f"Listed {len(self._fly.list_launches()['launches'])} launches.")
        launches = self._fly.call("fly_list_launches", {"state": "curve", "pair": ETH.symbol})["launches"]
        # A sell needs ETH in the curve, and the buy must not fill it.
        tradable = [launch for launch in launches if 0 < launch["progress_pct"] < 99]
        if not tradable:
            detail = "No recent launch on an ETH curve has been bought, so no trade on a curve is checked."
            return Finding("warn", detail, "Run this again later.")
        self.token = max(tradable, key=lambda launch: launch["progress_pct"])["token"]
        return Finding("ok", f"Listed {len(launches)} launches. The checks of a curve use {self.token}.")

    def check_ranking(self) -> Finding:
        launches = self._fly.call("fly_list_launches", {"sort": "trending"})["launches"]
        return Finding("ok", f"Ranked {len(launches)} launches by volume.")

    def check_inspection(self, token: str) -> Finding:
        covers = self._fly.inspect_launch(token)["covers"]
        return Finding("ok", f"Read its history in blocks {covers['from_block']:,} to {covers['to_block']:,}.")

    def check_price_history(self, token: str) -> Finding:
        history = self._fly.price_history(token, "all")
        if history["trades"] and not self.tx_hash:
            self.tx_hash = history["trades"][-1]["tx_hash"]  # the oldest, which a lagging backend is likeliest to have
        return Finding("ok", f"Read {history['trade_count']:,} trades.")

    def check_positions(self) -> Finding:
        result = self._fly.positions(self._fly.app.account.owner_address or PLACEHOLDER_WALLET, _POSITIONS_WINDOW)
        return Finding("ok", f"Read {len(result['positions'])} positions of {result['wallet']}.")
