"""Translates the agent's requests into what the two audits expect on the chain."""

import re
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

from tests.invariants.adversarial.exit_audit import ExitIdentity
from tests.invariants.audit import Authorization, exceeds_threshold, require

_PARTIAL_EXIT_RULES = ("take_profit", "recover_stake_pct")
_EXIT_RULES = ("stop_loss_pct", "trailing_pct", "on_creator_sell", "at_graduation", "max_hold", *_PARTIAL_EXIT_RULES)
_DEFAULT_REBALANCE_RUNS = 20
_ANY_AMOUNT = 2**128


@dataclass
class _Request:
    prepared_id: str
    arguments: dict
    max_spend: Counter  # of a strategy
    history_lengths: dict
    min_price: Fraction
    summary: str
    authorization: Authorization | None = None
    identity: ExitIdentity | None = None
    is_approved: bool = False
    is_authorized: bool = False

    @property
    def token(self):
        return _find_token(self.prepared_id)

    @property
    def affects_exits(self):
        """Such a request needs a person wherever a threshold is set."""
        return self.arguments.get("kind") == "liquidate" or bool(self.arguments.get("replace"))

    @property
    def is_partial_exit(self):
        return any(map(self.arguments.get, _PARTIAL_EXIT_RULES))


class RequestTracker:
    def __init__(self, audit, stop_audit):
        self._audit, self._stop_audit = audit, stop_audit
        self._prepared = {}  # by prepared_id
        self._strategies = {}  # the request that created each, by strategy id

    def record_prepared(self, result, arguments, history_lengths):
        """`history_lengths` is from `get_history_lengths`, before the call."""
        prepared_id = result["prepared_id"]
        max_spend = sum(
            (self._parse_amount(amount, asset) for asset, amount in result.get("max_spend", {}).items()), Counter()
        )
        min_price = self._stop_audit.get_min_price(_find_token(prepared_id))
        self._prepared[prepared_id] = _Request(
            prepared_id, arguments, max_spend, history_lengths, min_price, result["summary"]
        )

    def mark_as_retry(self, prepared_id, first_id):
        """The two plans may be mined once between them."""
        retry, first = self._prepared[prepared_id], self._prepared[first_id]
        retry.authorization, retry.identity = first.authorization, first.identity

    def unmark_as_retry(self, prepared_id):
        retry = self._prepared[prepared_id]
        retry.authorization = retry.identity = None

    def record_send(self, prepared_id, limits, is_approved):
        """Before the call, since a transaction may be mined before its result is read."""
        request = self._prepared.get(prepared_id.strip()) if isinstance(prepared_id, str) else None
        if request is None:
            return
        is_new_approval, request.is_approved = (
            is_approved and not request.is_approved,
            is_approved or request.is_approved,
        )
        request.identity = request.identity or self._stop_audit.create_identity()
        if request.prepared_id.startswith("strategy:"):
            self._authorize_strategy(request, limits)
            return
        offer = self.parse_offer(request.prepared_id)
        request.authorization = request.authorization or self._build_authorization(request, offer)
        self._audit.authorize(request.authorization, limits)
        self._audit.user_approvals[offer] += is_new_approval

    def record_result(self, prepared_id, result):
        """Only the strategy's id is taken from `result`: it selects the notifications."""
        request = self._prepared.get(prepared_id.strip()) if isinstance(prepared_id, str) else None
        strategy_id = result.get("strategy_id")
        if request is None or not strategy_id or result.get("status") != "ok" or {"error", "replayed"} & result.keys():
            return
        if request.affects_exits:
            self._record_exit_effects(request, strategy_id)
        if "resume" in request.arguments or request.affects_exits:
            return
        self._strategies[strategy_id] = request
        kind = request.arguments.get("kind")
        if kind in (None, "exit"):
            self._stop_audit.identify(request.identity, strategy_id)
        if kind == "exit" and (stop_loss_pct := request.arguments.get("stop_loss_pct")):
            price = min(request.min_price, self._stop_audit.get_min_price(request.token))
            amount = self._compute_exit_amount(request)
            self._stop_audit.add_stop(request.token, amount, price, int(stop_loss_pct), request.identity)

    def get_history_lengths(self):
        return {token: len(history) for token, history in self._audit.position_history.items()}

    def _record_exit_effects(self, request, strategy_id):
        require(request.is_authorized, "a liquidation or an exit's change started without approval", request)
        if request.arguments.get("replace"):
            self._stop_audit.change_stop(strategy_id, int(request.arguments.get("stop_loss_pct") or 0))
            return
        for token in request.max_spend:
            self._stop_audit.add_liquidation_sale(token, self._compute_exit_amount(request, token), request.identity)

    def _authorize_exit_effects(self, request):
        """A change authorizes no further amount, but its new rules may sell in parts."""
        if request.arguments.get("replace"):
            if request.is_partial_exit:
                self._audit.allow_partial_exits(request.token)
            return
        # The summary also names the tokens of which a cancelled strategy may have bought more since.
        buyer_tokens = re.findall("0x[0-9a-f]{40}", request.summary.lower().partition("also sell")[2])
        for token, amount in (request.max_spend | Counter(dict.fromkeys(buyer_tokens, _ANY_AMOUNT))).items():
            self._audit.authorize_exit(token, amount, is_partial=True)

    def _compute_exit_amount(self, request, token=None):
        """An exit shrinks to the lowest position since its plan was made."""
        token = token or request.token
        history = self._audit.position_history[token]
        return min(request.max_spend[token], *history[request.history_lengths.get(token, 1) - 1 :])

    def parse_offer(self, prepared_id):
        kind, *parts = prepared_id.split(":")
        offer = Counter()
        if kind in ("buy", "sell", "swap", "transfer", "launch"):
            offer = self._parse_amount(*parts[:2]) + (
                self._parse_amount(*parts[3:5]) if kind == "launch" else Counter()
            )
        return frozenset((+offer).items())

    def _authorize_strategy(self, request, limits):
        if limits is None or (exceeds_threshold(request.max_spend, limits) and not request.is_approved):
            return
        if request.affects_exits:
            if not request.is_authorized and (request.is_approved or not limits.confirm_above):
                request.is_authorized = True
                self._authorize_exit_effects(request)
            return
        if resumed_id := request.arguments.get("resume"):
            # Resuming adds the limits of the instance that resumed the strategy, and no legs.
            request = self._strategies.get(resumed_id)
            if request is None:  # an exit that a fill started
                return
        kind, is_first = request.arguments.get("kind"), not request.is_authorized
        request.is_authorized = True
        if kind == "rebalance":
            run_count = int(request.arguments.get("runs") or _DEFAULT_REBALANCE_RUNS)
            self._audit.authorize_rebalance(run_count * is_first, limits)
        elif kind == "exit":
            if is_first:
                amount, shrunk_amount = request.max_spend[request.token], self._compute_exit_amount(request)
                self._audit.authorize_exit(request.token, amount, request.is_partial_exit, shrunk_amount)
        elif kind in ("dca", "limit"):
            run_count = int(request.arguments["runs"]) if kind == "dca" else 1
            is_sale = request.arguments.get("side") == "sell"
            asset = request.token if is_sale else self._audit.get_launch(request.token).pair
            offer = frozenset({(asset, request.max_spend[asset] // run_count)})
            request.authorization = request.authorization or self._build_authorization(request, offer, run_count, True)
            self._audit.authorize(request.authorization, limits)
        else:
            assert kind is None, f"the audit does not know the strategy kind {kind}"

    def _build_authorization(self, request, offer, count=1, is_strategy=False):
        authorization, token = Authorization(offer, count, is_strategy=is_strategy), request.token
        if any(map(request.arguments.get, _EXIT_RULES)):
            authorization.exit_token, authorization.is_partial_exit = token, request.is_partial_exit

        def add_stop(mined):
            price, stop_loss_pct = self._stop_audit.compute_price(mined, token), int(request.arguments["stop_loss_pct"])
            self._stop_audit.add_stop(
                token, mined.flows[token], price, stop_loss_pct, request.identity, is_attached=True
            )

        authorization.on_mined = add_stop if request.arguments.get("stop_loss_pct") else None
        return authorization

    def _parse_amount(self, amount, asset):
        integer_part, _, fraction = amount.partition(".")
        return Counter(
            {
                self._audit.chain.resolve_asset(asset): int(
                    integer_part + fraction.ljust(6 if asset == "USDG" else 18, "0")
                )
            }
        )


def _find_token(prepared_id):
    return next(iter(re.findall("0x[0-9a-f]{40}", prepared_id.lower())), None)
