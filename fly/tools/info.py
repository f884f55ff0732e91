"""The tools that describe this server and its launchpads."""

from fly.tools.definition import define_tool
from fly.tools.schema import LAUNCHPAD
lazy from fly.app import App
lazy from fly.tools.results.info import InfoResult, TermsResult, serialize_info, serialize_terms
lazy from fly.trading.plans import PLACEHOLDER_WALLET


@define_tool(
    "fly_info",
    "Network, signer, whether sending is on, limits, what is left today and the worst case.",
    reads_positions=True,
)
def get_info(app: App) -> InfoResult:
    """The network, the signer, whether writes are on, the limits, what is left today and the worst case."""
    return serialize_info(app)


@define_tool(
    "fly_terms", "A launchpad's launch fee, taxes, pair assets and curve shape, read live.", {"launchpad": LAUNCHPAD}
)
def get_terms(app: App, launchpad: str | None = None) -> TermsResult:
    """What launching costs now, and how a new launch is priced. The default launchpad is the deployment's first."""
    adapter = app.launchpads.get_adapter(launchpad)
    batch, pairs = app.chain.create_batch(), list(app.deployment.assets.values())
    terms = adapter.token_creator.request_terms(batch, app.wallet.address or PLACEHOLDER_WALLET, pairs)
    batch.execute()
    return serialize_terms(adapter.name, terms.get_result())
