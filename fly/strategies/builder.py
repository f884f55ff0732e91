"""Builds each kind of strategy from a tool call's arguments and the current state of the chain."""

import re
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fly.amounts import BPS, ETH, AmountSpec, Asset, parse_amount
from fly.chain import ChainClient
from fly.core.durations import parse_duration
from fly.core.errors import FlyError, create_argument_error, parse_argument
from fly.evm import methods
from fly.evm.hashing import to_checksum_address
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import require_tradable
from fly.rules.evaluate import ADOPTION_HINT
from fly.rules.intent import Launch
from fly.strategies.base import Strategy
from fly.strategies.kinds.dca import DcaStrategy
from fly.strategies.kinds.exit import ExitStrategy
from fly.strategies.kinds.exit_rules import EXIT_RULE_NAMES, parse_exit_rules
from fly.strategies.kinds.limit import LimitOrderStrategy
from fly.strategies.kinds.rebalance import RebalanceStrategy
from fly.strategies.limit_price import PRICE_ARGUMENTS, LimitPriceResolver
from fly.trading.account import Account
from fly.trading.arguments import ArgumentResolver, parse_amount_argument
from fly.trading.hot_wallet import HotWallet
from fly.trading.quoter import Order, Quoter
from fly.uniswap.routing import list_paths
from fly.wallet.send_lock import SPACING_SECONDS


class _KindArguments(NamedTuple):
    build: Callable[..., Strategy]
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    rule_names: tuple[str, ...] = EXIT_RULE_NAMES


class StrategyBuilder:
    def __init__(
        self, chain: ChainClient, launchpads: LaunchpadRegistry, quoter: Quoter, wallet: HotWallet, account: Account
    ) -> None:
        self._chain = chain
        self._launchpads = launchpads
        self._quoter = quoter
        self._wallet = wallet
        self._account = account
        self._resolver = ArgumentResolver(chain.deployment, launchpads)
        self._limit_prices = LimitPriceResolver(chain, launchpads)

    def build_strategy(self, kind: str, arguments: Mapping[str, Any]) -> Strategy:
        expected = {
            "exit": _KindArguments(self._build_exit, ("token",)),
            "limit": _KindArguments(self._build_limit, ("token", "side", "amount"), (*PRICE_ARGUMENTS, "expires")),
            "dca": _KindArguments(self._build_dca, ("token", "amount", "interval", "runs"), ("side",)),
            "rebalance": _KindArguments(self._build_rebalance, ("targets",), ("drift_pct", "interval", "runs"), ()),
        }[kind]
        accepted = (*expected.required, *expected.optional, *expected.rule_names)
        for name in arguments:
            if name not in accepted:
                raise create_argument_error(name, f"is not for kind {kind}, which takes {', '.join(accepted)}")
        for name in expected.required:
            if name not in arguments:
                raise create_argument_error(name, f"is required for kind {kind}")
        given = {name: value for name, value in arguments.items() if name not in expected.rule_names}
        if expected.rule_names:
            given["exit_rules"] = {name: arguments[name] for name in expected.rule_names if arguments.get(name)}
        return expected.build(**given)

    def build_empty_exit(self, launch: Launch, rules: Mapping[str, Any]) -> ExitStrategy:
        """An exit with no position yet, checked against the launch's state."""
        strategy, batch = parse_exit_rules(launch.token, rules), self._chain.create_batch()
        state = self._launchpads.request_state(batch, launch)
        creator_balance, timestamp = batch.request_balance(launch.token, launch.creator), batch.request_timestamp()
        batch.execute()
        if strategy.at_graduation and not launch.has_curve:
            problem = f"does not apply, since a {launch.launchpad} launch starts in its pool and never graduates"
            raise create_argument_error("at_graduation", problem)
        if strategy.at_graduation and state.get_result().phase != "curve":
            raise create_argument_error("at_graduation", "is for a launch that is still on its curve")
        if strategy.creator_balance is None:
            return strategy._replace(since_time=timestamp.get_result())
        if launch.creator == self._account.owner_address:
            problem = "cannot be used by the creator, whose own sales would trigger it"
            raise create_argument_error("on_creator_sell", problem)
        return strategy._replace(since_time=timestamp.get_result(), creator_balance=creator_balance.get_result())

    def build_replacement_rules(self, token: str, arguments: Mapping[str, Any]) -> ExitStrategy:
        """The new rules of an exit on `token`, which `arguments` may repeat."""
        rules = {name: value for name, value in arguments.items() if name != "token"}
        for name in rules.keys() - EXIT_RULE_NAMES:
            raise create_argument_error(name, f"is not for replace, which takes {', '.join(EXIT_RULE_NAMES)}")
        if "token" in arguments and self._resolver.resolve_launch(arguments["token"]).token != token:
            raise create_argument_error("token", f"differs from that of the exit, {to_checksum_address(token)}")
        return self.build_empty_exit(self._launchpads.get_launch(token), rules)

    def _resolve_tradable_launch(self, token: str) -> Launch:
        return self._require_tradable(self._resolver.resolve_launch(token))

    def _require_tradable(self, launch: Launch) -> Launch:
        """Only a launch's state shows whether an untrusted factory's record of it is true."""
        self._account.require_tradable(launch)
        if self._launchpads.get_adapter(launch.launchpad).is_trusted:
            return launch
        state = self._launchpads.request_state(batch := self._chain.create_batch(), launch)
        pool_check = self._launchpads.request_sole_pool_check(batch, launch)
        batch.execute()
        require_tradable(state.get_result())
        pool_check.get_result()
        return state.get_result().launch

    def _validate_fill_rules(self, launch: Launch, rules: dict[str, Any]) -> dict[str, Any] | None:
        """A buying strategy stores its exit rules as given, and parses them again for each fill."""
        if rules:
            self.build_empty_exit(launch, rules)
        return rules or None

    def _build_exit(self, token: str, exit_rules: dict[str, Any]) -> ExitStrategy:
        """For all that Fly holds of the token. A cost in another asset counts at what it would swap for now."""
        launch = self._resolve_tradable_launch(token)
        strategy = self.build_empty_exit(launch, exit_rules)
        position, holder = self._wallet.get_position(launch.token), str(self._account.owner_address)
        balance = (batch := self._chain.create_batch()).request_balance(launch.token, holder)
        head = batch.add_request(methods.get_block())
        batch.execute()
        amount = min(position.tokens, balance.get_result())
        if amount < position.tokens and self._wallet.is_head_behind(head.get_result().number):
            message = (
                "The node does not show Fly's latest transaction yet, so the exit could miss a buy. Prepare it again."
            )
            raise FlyError("stale_price", message)
        if not amount:
            label = to_checksum_address(launch.token)
            message = f"Fly holds no {label} that it bought, and an exit covers only such tokens."
            raise FlyError("no_position", f"{message} {ADOPTION_HINT}" if balance.get_result() else message)
        costs = position.compute_cost(amount)
        cost = costs.pop(launch.pair.address, 0)
        for address, paid in costs.items():
            swap = Order(self._chain.deployment.get_asset(address), launch.pair, AmountSpec(paid), holder, holder)
            cost += self._quoter.fetch_quote(swap).amount_out
        return strategy._replace(
            amount=amount,
            cost=cost,
            missing_amount=position.tokens - amount,
            since_nonce=position.trades[-1].nonce,
            bought_at=max(trade.block_time for trade in position.trades if trade.tokens > 0),
        )

    def _build_limit(
        self, token: str, side: str, amount: str, exit_rules: dict[str, Any], expires: str | None = None, **prices: str
    ) -> LimitOrderStrategy:
        if exit_rules and side != "buy":
            problem = "is an exit rule, which a limit order takes only with side buy"
            raise create_argument_error(next(iter(exit_rules)), problem)
        launch = self._resolve_tradable_launch(token)
        asset_in = launch.pair if side == "buy" else Asset(launch.token)
        spec = parse_amount_argument(amount, asset_in, may_be_share=side == "sell")
        units = spec.resolve_amount(self._wallet.get_position(launch.token).tokens) if spec.share_bps else spec.amount
        price, basis = self._limit_prices.resolve_price(launch, prices)
        if not units:
            raise create_argument_error("amount", "is a share of what Fly bought of this token, which is nothing")
        expires_at = int(time.time()) + parse_argument("expires", parse_duration, expires) if expires else 0
        fill_rules = self._validate_fill_rules(launch, exit_rules)
        return LimitOrderStrategy(launch.token, side, units, price, expires_at, fill_rules, basis)

    def _build_dca(
        self, token: str, amount: str, interval: str, runs: int, exit_rules: dict[str, Any], side: str = "buy"
    ) -> DcaStrategy:
        if side != "buy":
            raise create_argument_error("side", "must be buy for kind dca")
        launch = self._resolve_tradable_launch(token)
        units, seconds = parse_amount_argument(amount, launch.pair).amount, _parse_interval(interval)
        return DcaStrategy(launch.token, units, seconds, runs, self._validate_fill_rules(launch, exit_rules))

    def _build_rebalance(
        self, targets: list[str], drift_pct: int = 5, interval: str = "1m", runs: int = 20
    ) -> RebalanceStrategy:
        deployment, (weights, pairs) = self._chain.deployment, self._parse_targets(targets)
        listed = [address for address in weights if address in deployment.assets]
        if not pairs <= set(listed):
            raise create_argument_error("targets", "must include each launch's pair, since no other asset is traded")
        if not all(list_paths(deployment, first, second) for first in listed for second in listed):
            raise FlyError("no_route", "No listed pools join all of these targets.")
        if len(listed) > 1:
            self._account.require_direct("swap one listed asset for another")
        policy = self._wallet.policy
        for address in weights.keys() - {ETH.address}:
            label = deployment.get_asset(address).label
            if address in policy.block:
                raise FlyError("blocked", f"FLY_BLOCK lists {label}, which is never bought.", verdict="reject")
            if policy.allow_tokens is not None and address not in (*policy.allow_tokens, deployment.stable.address):
                raise FlyError("token_not_allowed", f"FLY_ALLOW_TOKENS does not list {label}.", verdict="reject")
        for address in listed:
            if not policy.max_per_tx.get(address):
                message = (
                    f"FLY_MAX_PER_TX has no cap for {deployment.get_asset(address).label}, so it may not be spent."
                )
                raise FlyError("no_cap", message, verdict="reject")
        max_amounts = {address: policy.max_per_tx[address] for address in weights if address in policy.max_per_tx}
        return RebalanceStrategy(weights, max_amounts, drift_pct, _parse_interval(interval), runs)

    def _parse_targets(self, targets: list[str]) -> tuple[dict[str, int], set[str]]:
        """The weights by address, and the pairs of the launches among them."""
        weights, pairs = {}, set()
        for target in targets:
            name, *weight = re.split("[=:](?=[^=:/]*$)", target)  # the last separator: a URL has others
            if not weight:
                raise create_argument_error("targets", 'must look like ["ETH=60","USDG=40"]')
            asset, launch = self._resolver.resolve_asset_or_launch("targets", name)
            pairs |= {self._require_tradable(launch).pair.address} if launch else set()
            percentage = weight[0].replace("%", "")
            weights[asset.address] = parse_argument("targets", lambda text: parse_amount(text, 2), percentage)
        if len(weights) < max(2, len(targets)) or sum(weights.values()) != BPS:
            raise create_argument_error("targets", "must be 2 to 6 different assets whose weights add up to 100")
        return weights, pairs


def _parse_interval(text: str) -> int:
    seconds = parse_argument("interval", parse_duration, text)
    if seconds < SPACING_SECONDS:
        raise create_argument_error("interval", f"must be at least {SPACING_SECONDS:g}s, the time between sends")
    return seconds
