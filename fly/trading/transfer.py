"""Plans that trade nothing: transfers and graduations."""

from fly.amounts import ETH, AmountSpec, Asset
from fly.chain import ChainClient
from fly.core.errors import FlyError, create_argument_error
from fly.evm.batch import Deferred
from fly.evm.erc20 import TRANSFER
from fly.evm.transaction import Step
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import LaunchState
from fly.rules.intent import Launch
from fly.trading.balance_check import build_funding_call, request_balance_check
from fly.trading.fingerprints import format_request_key
from fly.trading.planner import Planner
from fly.trading.plans import PlanDraft, PreparedPlan
from fly.trading.shares import ShareResolver

_TRANSFER_GAS = 150_000  # for a node that cannot simulate, and what a share of ETH leaves


class TransferPlanner:
    def __init__(
        self, chain: ChainClient, launchpads: LaunchpadRegistry, planner: Planner, shares: ShareResolver
    ) -> None:
        self._chain = chain
        self._launchpads = launchpads
        self._planner = planner
        self._shares = shares

    def plan_transfer(
        self, payer: str, payee: str, asset: Asset, spec: AmountSpec, launch: Launch | None
    ) -> PreparedPlan:
        amount, batch = self._shares.fetch_amount(payer, asset, spec, _TRANSFER_GAS), self._chain.create_batch()
        step = Step(payee, b"", amount) if asset == ETH else Step(asset.address, TRANSFER(payee, amount))
        funds, payee_launch = request_balance_check(batch, payer, asset), self._launchpads.request_launch(batch, payee)
        draft = PlanDraft(
            build_steps=lambda _: [step._replace(gas=_TRANSFER_GAS)],
            request_key=format_request_key(
                "transfer", asset.address, f"{spec.share_bps} bps" if spec.share_bps else amount, payee
            ),
            launches={launch.token: launch} if launch else {},
            quoted_out=amount,
            funding_call=build_funding_call(self._chain.deployment, payer, asset, amount),
        )

        def complete_draft() -> PlanDraft:
            self.require_wallet_recipient(payee_launch.get_result())
            return draft._replace(blocking_error=funds.get_result().find_error(amount))

        return self._planner.build_plan(payer, batch, Deferred(complete_draft), draft)

    def require_wallet_recipient(self, recorded: Launch | None) -> None:
        """`recorded` is a factory's record of the recipient's address."""
        if self._is_token(recorded):
            raise create_argument_error("recipient", "is a launch's token, not a wallet; funds sent there are lost")

    def _is_token(self, recorded: Launch | None) -> bool:
        """An untrusted factory could claim a wallet, which has no supply."""
        if recorded is None or self._launchpads.get_adapter(recorded.launchpad).is_trusted:
            return recorded is not None
        return self._launchpads.fetch_state(recorded).supply > 0

    def plan_graduation(self, sender: str, launch: Launch) -> PreparedPlan:
        def build_draft(state: LaunchState) -> PlanDraft:
            steps = self._launchpads.build_graduation_steps(state)
            if not launch.has_curve:
                raise FlyError("not_graduating", f"A {launch.launchpad} launch starts in its pool and never graduates.")
            if not steps:
                raise FlyError("not_graduating", f"The launch's state is {state.phase}, so there is nothing to finish.")
            return PlanDraft(
                lambda _: steps, format_request_key("graduate", launch.token), {launch.token: state.launch}
            )

        batch = self._chain.create_batch()
        return self._planner.build_plan(sender, batch, self._launchpads.request_state(batch, launch).map(build_draft))
