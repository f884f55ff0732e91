"""A creator's fees: what has accrued, and the plan that claims it."""

from typing import NamedTuple

from fly.amounts import Asset
from fly.chain import ChainClient
from fly.core.errors import FlyError, create_argument_error
from fly.evm import methods
from fly.evm.batch import CallBatch, CallFailedError, Deferred
from fly.evm.hashing import ZERO_ADDRESS
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import PendingFees
from fly.rules.intent import Launch
from fly.trading.fingerprints import format_claim_key
from fly.trading.planner import Planner
from fly.trading.plans import PlanDraft, PreparedPlan

_MAX_LAUNCHES = 2000  # of each launchpad
_LAUNCHES_PER_CALL = 50  # about 10 million gas
_MAX_SWEEPS = 5
_FALSE_RECORD_CODES = ("unknown_launch", "read_failed", "unsupported_asset")


class FeeAccount(NamedTuple):
    """What one claim empties: one asset in one escrow."""

    launchpad: str  # the first that uses this escrow
    escrow: str
    asset: Asset


class Earnings(NamedTuple):
    credited: dict[FeeAccount, int]
    pending: list[tuple[Launch, PendingFees]]  # the largest first
    launches: list[Launch]  # all that were read
    escrows: dict[str, str]  # by launchpad
    warnings: list[str]

    def list_sweepable(self, account: FeeAccount) -> list[tuple[Launch, PendingFees]]:
        """Those that one plan sweeps."""
        return self._filter_sweepable(account)[:_MAX_SWEEPS]

    def _filter_sweepable(self, account: FeeAccount) -> list[tuple[Launch, PendingFees]]:
        return [
            (launch, fees)
            for launch, fees in self.pending
            if (launch.launchpad, launch.pair) == (account.launchpad, account.asset) and fees.sweep
        ]

    def get_claimable(self, account: FeeAccount) -> int:
        return self.credited[account] + sum(fees.amount for _, fees in self.list_sweepable(account))

    def select_account(self, asset_name: str | None, launchpad: str | None) -> FeeAccount | None:
        """The first that matches and has something to claim. `asset_name` is a symbol or an address."""
        name = asset_name and asset_name.lower()
        accounts = [each for each in self.credited if name in (None, each.asset.address, each.asset.label.lower())]
        if asset_name and not accounts:
            raise create_argument_error("asset", "must be a listed asset, or the pair of one of this wallet's launches")
        accounts = [each for each in accounts if not launchpad or each.escrow == self.escrows.get(launchpad)]
        return next((each for each in accounts if self.get_claimable(each)), None)

    def list_claim_warnings(self, claimed: FeeAccount | None) -> list[str]:
        warnings = self.warnings + [
            f"{each.asset.format_with_symbol(amount)} can be claimed on {each.launchpad} with another plan."
            for each in self.credited
            if each != claimed and (amount := self.get_claimable(each))
        ]
        if claimed and (unswept := self._filter_sweepable(claimed)[_MAX_SWEEPS:]):
            amount_text = claimed.asset.format_with_symbol(sum(fees.amount for _, fees in unswept))
            warnings.append(f"One plan sweeps {_MAX_SWEEPS} launches; {amount_text} waits on {len(unswept)} more.")
        if any(not fees.sweep for _, fees in self.pending):
            warnings.append("More fees wait for the launchpad's operator to sweep them; fly_claimable_fees shows them.")
        return warnings


class ClaimPlanner:
    def __init__(self, chain: ChainClient, launchpads: LaunchpadRegistry, planner: Planner) -> None:
        self._chain = chain
        self._launchpads = launchpads
        self._planner = planner

    def fetch_earnings(self, creator: str, extra_launch: Launch | None) -> Earnings:
        """No event names a fee recipient that was set at launch, so `extra_launch` adds such a launch."""
        launches, warnings = self._find_launches(creator, [extra_launch] if extra_launch else [])
        batch, adapters = self._chain.create_batch(), self._launchpads.adapters
        escrows = self._fetch_escrows()
        requested_credits = self._request_credits(batch, creator, escrows, launches)
        pending, unreported = self._fetch_pending_fees(batch, creator, launches)
        credited: dict[FeeAccount, int] = {}
        unreadable = [name for name in adapters if name not in escrows]
        for account, call in requested_credits.items():
            try:
                credited[account] = call.get_result()
            except CallFailedError:
                if adapters[account.launchpad].is_trusted:
                    raise
                unreadable.append(account.launchpad)
        warnings += [f"The escrow of {name} could not be read, so its fees are missing." for name in {*unreadable}]
        warnings += [f"On {name}, fees that the escrow has not credited yet cannot be read." for name in unreported]
        return Earnings(credited, sorted(pending, key=lambda each: -each[1].amount), launches, escrows, warnings)

    def plan_claim(self, creator: str, earnings: Earnings, account: FeeAccount) -> PreparedPlan:
        adapter, asset = self._launchpads.get_adapter(account.launchpad), account.asset
        sweepable = earnings.list_sweepable(account)
        sweeps = [fees.sweep for _, fees in sweepable if fees.sweep]
        # The decoder knows an unlisted asset only as a launch's pair.
        own = (each for each in earnings.launches if earnings.escrows.get(each.launchpad) == account.escrow)
        launches = [launch for launch, _ in sweepable] or [each for each in own if each.pair == asset][:1]
        draft = PlanDraft(
            build_steps=lambda _: [*sweeps, adapter.creator_fees.build_claim_step(account.escrow, asset)],
            request_key=format_claim_key(asset, account.launchpad),
            launches={launch.token: launch for launch in launches},
            quoted_out=earnings.get_claimable(account),
            warnings=earnings.list_claim_warnings(account),
            escrow=ZERO_ADDRESS if adapter.is_trusted else account.escrow,
        )
        return self._planner.build_fixed_plan(creator, draft)

    def _fetch_pending_fees(
        self, first_batch: CallBatch, creator: str, launches: list[Launch]
    ) -> tuple[list[tuple[Launch, PendingFees]], set[str]]:
        """Executes `first_batch`. Also returns the launchpads that do not report pending fees."""
        batches, requested = [first_batch], []
        for index, launch in enumerate(launches):
            if index >= len(batches) * _LAUNCHES_PER_CALL:
                batches.append(self._chain.create_batch())
            state = self._launchpads.request_state(batches[-1], launch)
            reader = self._launchpads.get_adapter(launch.launchpad).creator_fees
            requested.append((launch, state, reader.request_pending_fees(batches[-1], launch, state)))
        self._chain.rpc.request_batch(*(batch.build_request() for batch in batches))
        pending, unreported = [], set()
        for launch, state, deferred_fees in requested:
            if (fees := deferred_fees.get_result()) is None:
                unreported.add(launch.launchpad)
            elif (current := state.get_result().launch).fee_recipient == creator and (fees.amount or fees.tokens):
                pending.append((current, fees))
        return pending, unreported

    def _fetch_escrows(self) -> dict[str, str]:
        batch, adapters = self._chain.create_batch(), self._launchpads.adapters
        requested = {name: adapter.creator_fees.request_escrow(batch) for name, adapter in adapters.items()}
        batch.execute()
        return {name: address for name, escrow in requested.items() if (address := escrow.get_result())}

    def _request_credits(
        self, batch: CallBatch, creator: str, escrows: dict[str, str], launches: list[Launch]
    ) -> dict[FeeAccount, Deferred[int]]:
        """Two launchpads may share an escrow, whose balances then count once."""
        requested = {}
        for escrow in dict.fromkeys(escrows.values()):
            name = next(name for name, address in escrows.items() if address == escrow)
            adapter = self._launchpads.get_adapter(name)
            if not adapter.is_trusted:
                batch.isolate_contract(escrow)
            fees = adapter.creator_fees
            pairs = (launch.pair for launch in launches if escrows.get(launch.launchpad) == escrow)
            for asset in dict.fromkeys((*self._chain.deployment.assets.values(), *pairs)):
                requested[FeeAccount(name, escrow, asset)] = fees.request_credited(batch, escrow, creator, asset)
        return requested

    def _find_launches(self, creator: str, known: list[Launch]) -> tuple[list[Launch], list[str]]:
        launches, warnings = {launch.token: launch for launch in known}, []
        adapters, searches = self._launchpads.adapters, {}
        try:
            head = self._chain.logs.rpc.request(methods.get_block()).number
            for name, adapter in adapters.items():
                searches[name] = adapter.creator_fees.search_launches(creator, head)
        except FlyError as error:
            if error.code == "cancelled":
                raise
            problem = "This wallet's launches could not be searched, so waiting fees may be missing."
            warnings.append(f"{problem} {error.message}")
        for name, (logs, unsearched_count) in searches.items():
            for log in logs[:_MAX_LAUNCHES]:
                try:
                    launch = self._launchpads.get_launch_from_log(adapters[name], log)
                except FlyError as error:
                    if adapters[name].is_trusted or error.code not in _FALSE_RECORD_CODES:
                        raise
                else:
                    launches.setdefault(launch.token, launch)
            if unsearched_count:
                blocks = f"The oldest {unsearched_count:,} blocks"
                warnings.append(f"{blocks} are not searched for launches on {name} yet; ask again.")
            if len(logs) > _MAX_LAUNCHES:
                warnings.append(
                    f"Only the latest {_MAX_LAUNCHES:,} launches on {name} were read; name another with token."
                )
        return list(launches.values()), warnings
