"""The requests of a trade and of an exit, on one node and up to the signature."""

import re

from fly.amounts import ETH
from fly.api import Fly
from fly.app import App
from fly.cli.commands.doctor.report import Finding
from fly.core.errors import FlyError
from fly.core.request_context import get_current_request
from fly.evm import methods
from fly.evm.rpc import RpcError
from fly.trading.plans import PLACEHOLDER_WALLET
from fly.trading.quoter import Order

_PROBE_ETH = "0.0001"
_PROBE_TOKEN_UNITS = 10**21
_MAX_COMPARISONS = 3  # another trade may be mined between a quote and its simulation
_SIMULATION_ADVICE = "Name a node with eth_simulateV1 in FLY_RPC_URL."
_RECEIPT_RETRY_SECONDS = (0.25, 0.75)
# An EIP-1559 type byte and an empty list: it has no fields and no signature, so no node can decode it.
_UNDECODABLE_TRANSACTION = b"\x02\xc0"
_DECODING_ERROR = re.compile(r"rlp|decod|too (?:short|few)|unmarshal|pars(?:e|ing)|invalid (?:arg|param|raw|trans)")
BROADCAST_ADVICE = "Set FLY_RPC_URL to a node that accepts eth_sendRawTransaction."


class SendChecks:
    def __init__(self, app: App, token: str, tx_hash: str | None) -> None:
        self._app, self._token, self._tx_hash = app, token.lower(), tx_hash
        # Plans for a funded placeholder, so that no limit applies and nothing sendable is stored.
        self._keyless = Fly(app.settings._replace(key=None, wallet=None, session=None))

    def check_trade(self) -> Finding:
        self._keyless.quote_trade(self._token, "buy", _PROBE_ETH)
        buy = self._keyless.prepare_trade(self._token, "buy", _PROBE_ETH)
        sell = self._keyless.prepare_trade(self._token, "sell", buy["amount_out"])
        detail = f"{_PROBE_ETH} ETH buys {buy['amount_out']} tokens, and that many sell for {sell['amount_out']} ETH."
        if buy["simulated"] and sell["simulated"]:
            return Finding("ok", f"Simulated: {detail}")
        return Finding("warn", f"Only quoted: {detail}", _SIMULATION_ADVICE)

    def check_probed_buy(self) -> Finding:
        """For a launchpad that is not trusted. Planning the buy also simulates the sale of its tokens."""
        keyless = self._keyless.app
        keyless.quoter.store_quote(keyless.quoter.fetch_quote(self._resolve_buy()))
        for _ in range(_MAX_COMPARISONS):
            # With a stored quote, the plan's quote and its simulation share one HTTP request.
            prepared = keyless.order_planner.plan_order(self._resolve_buy())
            amounts = (prepared.draft.quoted_out, prepared.plan.expected_out)
            quoted, simulated = map(prepared.intent.asset_out.format, amounts)
            if not prepared.gas_used:
                detail = (
                    f"Only quoted: {_PROBE_ETH} ETH buys {quoted} tokens. Fly refuses a buy that it cannot simulate."
                )
                return Finding("warn", detail, _SIMULATION_ADVICE)
            if quoted == simulated:
                return Finding(
                    "ok", f"Simulated: {_PROBE_ETH} ETH buys the quoted {quoted} tokens, and they can be sold."
                )
        message = f"{_PROBE_ETH} ETH is quoted at {quoted} tokens, and buys {simulated} in simulation."
        raise FlyError("unexpected_outcome", message)

    def check_send(self) -> Finding:
        """The batch before a signature, and the lookups after a broadcast."""
        app, keyless = self._app, self._keyless.app
        plan = keyless.order_planner.plan_order(self._resolve_buy()).plan._replace(wallet=str(app.wallet.address))
        _, nonce, _, _ = app.executor.fetch_send_state(plan, "pending")
        if self._tx_hash is None:
            detail = f"The next nonce is {nonce}. No mined trade was found, so receipts are not checked."
            return Finding("warn", detail, "Run this again later.")
        self._require_receipt(self._tx_hash)
        return Finding("ok", f"The next nonce is {nonce}, and the node has the receipt of a recent trade.")

    def check_broadcast(self) -> Finding:
        try:
            self._app.chain.rpc.request(methods.send_raw_transaction(_UNDECODABLE_TRANSACTION))
        except RpcError as error:
            if error.kind != "unsupported" and _DECODING_ERROR.search(error.text.lower()):
                return Finding("ok", "The node has eth_sendRawTransaction: it rejected two undecodable bytes.")
            raise
        raise FlyError("rpc_bad_reply", "The node accepted two undecodable bytes, so it does not check broadcasts.")

    def check_exit_poll(self) -> Finding:
        market, token = self._app.market.create_snapshot(), self._token
        sale_limit = market.request_sale_limit(token, market.request_balance(token))
        quote = market.request_quote(token, "sell", _PROBE_TOKEN_UNITS)
        market.request_symbol(token)
        market.fetch_snapshot()
        sale_limit.get_result()
        try:
            amount_out = ETH.format_with_symbol(quote.get_result().amount_out)
        except FlyError as error:
            if error.code != "no_route":
                raise
            return Finding("warn", "The launch's pool holds too little ETH to price a sale.", "Run this again later.")
        return Finding("ok", f"One poll priced a sale of 1,000 tokens at {amount_out}.")

    def _resolve_buy(self) -> Order:
        return self._keyless.app.resolver.resolve_trade_order(self._token, "buy", _PROBE_ETH, None, PLACEHOLDER_WALLET)

    def _require_receipt(self, tx_hash: str) -> None:
        """To a send, an error from this lookup means "not mined yet", so only a mined transaction can test it."""
        for delay_seconds in (0, *_RECEIPT_RETRY_SECONDS):
            get_current_request().sleep(delay_seconds)
            _, _, _, receipt = self._app.tracker.fetch_transaction_state(tx_hash)
            if receipt:
                return
        message = f"eth_getTransactionReceipt gives no receipt for the mined {tx_hash}, so no send would settle."
        raise FlyError("rpc_error", message)
