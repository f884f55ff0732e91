"""Plans the launch of a token."""

from collections.abc import Mapping

from fly.amounts import ETH
from fly.chain import ChainClient
from fly.core.errors import FlyError, create_argument_error
from fly.core.sanitize import has_hidden_characters
from fly.launchpads.base import TokenCreator
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import LaunchQuote, LaunchRequest
from fly.trading.allowances import build_approval_steps
from fly.trading.balance_check import build_funding_call, request_balance_check
from fly.trading.fingerprints import format_launch_key
from fly.trading.hot_wallet import HotWallet
from fly.trading.planner import Planner
from fly.trading.plans import DEFAULT_SLIPPAGE_BPS, PlanDraft, PreparedPlan
from fly.trading.swap import describe_partial_fill


class LaunchPlanner:
    def __init__(self, chain: ChainClient, launchpads: LaunchpadRegistry, wallet: HotWallet, planner: Planner) -> None:
        self._chain = chain
        self._launchpads = launchpads
        self._wallet = wallet
        self._planner = planner

    def plan_launch(self, payer: str, request: LaunchRequest, logo: bytes) -> tuple[PreparedPlan, LaunchQuote]:
        """The plan pins the launchpad's current terms. `logo` is uploaded only at the send."""
        creator = self._launchpads.get_adapter(request.launchpad).token_creator
        batch, pair, spender = self._chain.create_batch(), request.pair, creator.spender
        quote = creator.request_launch_quote(batch, payer, request)
        deferred_funds = request_balance_check(batch, payer, pair, [spender])

        def build_draft(quote: LaunchQuote) -> PlanDraft:
            funds, spent = deferred_funds.get_result(), quote.first_buy.spent
            approvals = build_approval_steps(pair, spender, spent, funds.allowances.get(spender, 0)) if spent else []
            warnings = ["The name, symbol, logo, description and links can never be changed on chain."]
            if logo:
                warnings.append(f"Sending publishes the logo file ({len(logo):,} bytes) on IPFS.")
            if spent < request.first_buy:
                warnings.append(describe_partial_fill(pair.format_with_symbol(spent)))
            return PlanDraft(
                build_steps=lambda bounds: [*approvals, quote.build_step(bounds.min_out)],
                request_key=format_launch_key(request),
                quoted_out=quote.first_buy.received,
                requested_in=request.first_buy,
                impact_bps=quote.first_buy.impact_bps,
                slippage_bps=min(DEFAULT_SLIPPAGE_BPS, self._wallet.policy.max_slippage_bps),
                warnings=warnings,
                blocking_error=funds.find_error(request.first_buy + (quote.fee if pair == ETH else 0)),
                funding_call=build_funding_call(self._chain.deployment, payer, pair, spent),
                logo=logo,
            )

        try:
            return self._planner.build_plan(payer, batch, quote.map(build_draft)), quote.get_result()
        except FlyError as error:
            others = [f'launchpad="{name}"' for name in self._launchpads.adapters if name != request.launchpad]
            if error.code == "launch_closed" and others:
                message = f"{error.message} With the user's consent, try {' or '.join(others)}; see fly_terms."
                raise FlyError(error.code, message) from None
            raise


def validate_texts(creator: TokenCreator, texts: Mapping[str, str]) -> dict[str, str]:
    """What is published must be what the preview showed, and must fit the launchpad's limits."""
    stripped = {field: text.strip() for field, text in texts.items()}
    for field, text in stripped.items():
        max_bytes, byte_count = creator.max_text_bytes[field], len(text.encode())
        if byte_count > max_bytes:
            raise create_argument_error(
                field, f"takes {byte_count} bytes in UTF-8, and the launchpad allows {max_bytes}"
            )
        if has_hidden_characters(text, field == "description"):
            raise create_argument_error(field, "holds a control or invisible character, which no preview could show")
    return stripped
