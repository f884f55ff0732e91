"""Finds the launch tokens that the wallet holds beyond the ledger's positions, and records them as positions."""

import time
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from fly.amounts import Asset
from fly.analytics.launch_rows import has_known_venue
from fly.analytics.positions import PositionCursor, PositionPage, PositionService, TokenPosition
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.custody.operator_wallet import BalanceSnapshot, authorize_or_file_request, fetch_current_balances
from fly.evm.erc20 import TRANSFER
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.evm.transaction import Step
from fly.execution.approval import ApprovalService
from fly.execution.idempotency import OperationLog
from fly.execution.tracker import Tracker
from fly.rules.intent import NEW_TOKEN, Launch
from fly.rules.plan import Plan
from fly.session.status import fetch_status
from fly.trading.fingerprints import compute_fingerprint, format_request_key
from fly.trading.hot_wallet import HotWallet
from fly.trading.plans import create_prepared_id
from fly.trading.positions import Position
from fly.wallet.adoption import record_adoption
from fly.wallet.authorizer import ChainState


class Adoption(NamedTuple):
    plan: Plan
    holding: TokenPosition
    recorded: Position  # the ledger's, from which `amount` was computed
    amount: int
    cost: int  # in the pair
    unknown_cost_amount: int  # the part of `amount` that enters `cost` at its present sale value
    needs_root: bool

    @property
    def launch(self) -> Launch:
        return self.holding.valuation.summary.state.launch


class AdoptionProposal(NamedTuple):
    adoptions: list[Adoption]
    skipped: dict[str, str]  # by token: the reason
    is_complete: bool  # no token that moved in the window is missing
    chain_time: int


class Adopter:
    def __init__(
        self,
        chain: ChainClient,
        wallet: HotWallet,
        holder: str,
        positions: PositionService,
        approvals: ApprovalService,
        operations: OperationLog,
        tracker: Tracker,
    ) -> None:
        self._chain = chain
        self._wallet = wallet
        self._holder = holder
        self._positions = positions
        self._approvals = approvals
        self._operations = operations
        self._tracker = tracker

    def propose_adoptions(self, window_seconds: int, tokens: Collection[str]) -> AdoptionProposal:
        """For `tokens`, or without any for all that moved in the window. It files any requests for the root."""
        self._require_settled_ledger()
        known_tokens = tokens or self._wallet.ledger.list_bought_tokens()
        pages = list(iter_open_pages(self._positions, self._holder, window_seconds, known_tokens))
        found = {_get_token(each): each for page in pages for each in page.positions if each.valuation.balance}
        snapshot, portfolio = fetch_current_balances(self._chain, self._wallet, self._holder, found), pages[0].portfolio
        adoptions, skipped = [], {}
        for token in tokens or dict.fromkeys((*found, *portfolio.unreadable_tokens)):
            try:
                if token in portfolio.unreadable_tokens:
                    raise FlyError("unverified_launch", "Its launch cannot be verified.")
                if token not in found:
                    raise FlyError("no_position", "The wallet holds none of it.")
                if adoption := self._propose_adoption(found[token], snapshot, bool(tokens)):
                    adoptions.append(adoption)
            except FlyError as error:
                skipped[token] = error.message
        is_complete = bool(tokens) or is_search_complete(pages[0])
        return AdoptionProposal(adoptions, skipped, is_complete, snapshot.head.timestamp)

    def record_adoptions(self, confirmed: Sequence[Adoption]) -> None:
        """All of them at exactly their confirmed amounts, or none."""
        wallet, settings = self._wallet, self._wallet.watcher.reload()
        wallet.signer.require_effective_policy(settings)
        self._require_settled_ledger()
        snapshot = fetch_current_balances(self._chain, wallet, self._holder, [each.launch.token for each in confirmed])
        chain_state, authorizer = _build_chain_state(snapshot), wallet.create_authorizer()
        with wallet.ledger.database.write_transaction():
            for adoption in confirmed:
                token = adoption.launch.token
                # A trade, or another `fly adopt`, since the proposal would make these tokens count twice.
                self._require_no_unresolved_buy(token, snapshot)
                position, balance = wallet.get_position(token), snapshot.balances.get(token, 0)
                if position != adoption.recorded or position.tokens + adoption.amount > balance:
                    change = f"The balance or the position of {to_checksum_address(token)} has changed"
                    raise FlyError("balance_changed", f"{change}, so nothing was adopted. Run the command again.")
                if not settings.dry_run:
                    record_adoption(wallet.ledger, authorizer, wallet.policy, adoption.plan, chain_state, adoption.cost)

    def _require_settled_ledger(self) -> None:
        """The tokens of a buy that is mined and unsettled are in the balance, and not yet in the position."""
        self._tracker.reset_reorged_transactions()
        for record in self._tracker.reconcile_transactions():
            raise self._operations.create_pending_error(record)

    def _require_no_unresolved_buy(self, token: str, snapshot: BalanceSnapshot) -> None:
        """A buy that no longer blocks sends still adds its tokens to the position if its receipt arrives."""
        for record in self._wallet.ledger.list_transactions_to_poll(time.time()):
            may_be_mined = record.nonce < snapshot.transaction_count and not record.is_rejected
            if may_be_mined and record.opens_position and record.asset_out in (token, NEW_TOKEN.address):
                problem = f"The node has no receipt for buy {record.hash}, whose tokens may be in the balance"
                raise FlyError("pending", f"{problem}. Use another FLY_RPC_URL, or retry 24 hours after that buy.")

    def _propose_adoption(self, holding: TokenPosition, snapshot: BalanceSnapshot, is_named: bool) -> Adoption | None:
        """None where a token that the operator did not name has nothing to adopt."""
        wallet, state = self._wallet, holding.valuation.summary.state
        recorded = wallet.get_position(state.launch.token)
        amount = self._limit_to_session(state.launch.token, holding.valuation.balance) - recorded.tokens
        if amount <= 0:
            if not is_named and holding.valuation.balance <= recorded.tokens:
                return None
            limit = "the session bought" if wallet.settings.session else "the wallet holds"
            raise FlyError("no_position", f"The ledger already has all that {limit}.")
        if state.launch.token in self._chain.deployment.assets and not is_named:
            raise FlyError("listed_asset", "It is also a listed asset. Name it to adopt it.")
        if not has_known_venue(state):
            raise FlyError("unverified_launch", "Its launch cannot be verified.")
        self._require_no_unresolved_buy(state.launch.token, snapshot)
        if holding.is_pending or snapshot.balances.get(state.launch.token) != holding.valuation.balance:
            raise FlyError("pending", "Its history is incomplete. Run the command again.")
        cost, unknown_cost_amount = _compute_cost(holding, recorded, amount)
        plan = self._create_plan(state.launch, amount)
        _, needs_root = authorize_or_file_request(wallet, self._approvals, plan, _build_chain_state(snapshot))
        return Adoption(plan, holding, recorded, amount, cost, unknown_cost_amount, needs_root)

    def _limit_to_session(self, token: str, balance: int) -> int:
        """A session's contract sells only what it bought, and the owner's other tokens are not the key's to adopt."""
        if not self._wallet.settings.session:
            return balance
        return min(balance, fetch_status(self._chain, self._wallet.session, [token]).tokens[token].bought)

    def _create_plan(self, launch: Launch, amount: int) -> Plan:
        wallet, token, sender = self._wallet, Asset(launch.token), str(self._wallet.address)
        request_key = format_request_key("adopt", launch.token, amount, wallet.session, wallet.settings.dry_run)
        fingerprint = compute_fingerprint(sender, request_key)
        return self._approvals.find_filed_plan(fingerprint) or Plan(
            id=create_prepared_id("adopt", token.format(amount), token.label),
            wallet=sender,
            steps=(Step(launch.token, TRANSFER(self._holder, amount)),),
            launches={launch.token: launch},
            fingerprint=fingerprint,
            session=wallet.session,
            owner=self._holder if wallet.settings.session else ZERO_ADDRESS,
            dry_run=wallet.settings.dry_run,
        )


def iter_open_pages(
    positions: PositionService, holder: str, window_seconds: int, known_tokens: Collection[str]
) -> Iterator[PositionPage]:
    """Open positions come first, so it ends with the first page that has a closed one."""
    cursor: PositionCursor | None = PositionCursor()
    while cursor is not None:
        yield (page := positions.fetch_page(holder, window_seconds, cursor, known_tokens))
        cursor = page.next_cursor if all(each.valuation.balance for each in page.positions) else None


def is_search_complete(page: PositionPage) -> bool:
    return page.portfolio.first_block <= page.requested_block and not page.portfolio.pending_count


def _build_chain_state(snapshot: BalanceSnapshot) -> ChainState:
    return ChainState(snapshot.head.number, snapshot.head.timestamp, max_fee=0, eth_balance=0)


def _get_token(holding: TokenPosition) -> str:
    return holding.valuation.summary.state.launch.token


def _compute_cost(holding: TokenPosition, recorded: Position, amount: int) -> tuple[int, int]:
    """The cost of `amount`, and how much of `amount` has no purchase on the chain.

    At a cost of zero a stop-loss would never trigger and a take-profit would at once, so such tokens count at their
    present sale value.
    """
    basis, valuation = holding.cost_basis, holding.valuation
    known_balance = basis.balance - basis.unknown_cost_balance
    bought = min(amount, max(0, known_balance - recorded.tokens))
    # After an older backup was restored, what the ledger lacks is the chain's cost less its own.
    recorded_costs = recorded.compute_cost(recorded.tokens)
    missing_cost = basis.cost - recorded_costs.pop(valuation.summary.state.launch.pair.address, 0)
    if bought and missing_cost > 0 and not recorded_costs:
        cost = missing_cost * bought // (known_balance - recorded.tokens)
    else:
        cost = basis.cost * bought // (known_balance or 1)
    if bought < amount:
        if isinstance(valuation.exit_value, FlyError):
            raise FlyError("no_price", f"It has neither a cost nor a sale value. {valuation.exit_value.message}")
        cost += valuation.exit_value * (amount - bought) // valuation.balance
    return cost, amount - bought
