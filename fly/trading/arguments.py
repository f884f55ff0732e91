"""Resolves a caller's strings to addresses, assets, launches and orders. An error names the argument."""

import re
from collections.abc import Sequence

from fly.amounts import AmountSpec, Asset, parse_amount_spec
from fly.core.errors import FlyError, create_argument_error, parse_argument
from fly.deployment import Deployment
from fly.evm.explorer_urls import extract_address, is_url, parse_address_or_url
from fly.evm.hashing import parse_address
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import parse_launch_id
from fly.rules.intent import Launch
from fly.trading.plans import PLACEHOLDER_WALLET
from fly.trading.quoter import Order


class ArgumentResolver:
    def __init__(self, deployment: Deployment, launchpads: LaunchpadRegistry) -> None:
        self._deployment = deployment
        self._launchpads = launchpads

    def resolve_launch(self, text: str, name: str = "token") -> Launch:
        text = normalize_asset_name(name, text)
        if parse_launch_id(text):
            return self._launchpads.get_launch(text)
        if not _has_hex_prefix(text):
            problem = "must be an address or a launch id, never a symbol; the list of launches has both"
            raise create_argument_error(name, problem)
        return self._launchpads.get_launch(parse_address_argument(name, text))

    def resolve_launches(self, name: str, texts: Sequence[str]) -> list[Launch]:
        """The addresses among `texts` are looked up together."""
        addresses = [
            parse_address_argument(name, each)
            for text in texts
            if _has_hex_prefix(each := normalize_asset_name(name, text))
        ]
        for launch in self._launchpads.fetch_launches(addresses).values() if addresses else ():
            launch.get_result()
        return [self.resolve_launch(text, name) for text in texts]

    def find_searched_launch(self, search: str) -> Launch | None:
        """The launch that `search` names by address, explorer URL or id. None where it is text to match."""
        # A mistyped or truncated address is refused, because an empty list would read as "no such launch".
        if re.search("0[xX][0-9a-fA-F]{30}", search):
            return self.resolve_launch(search, "search")
        if parse_launch_id(search.strip()):
            try:
                return self.resolve_launch(search, "search")
            except FlyError as error:
                if error.code != "unknown_launch":  # a name may have the form of an id
                    raise
        return None

    def resolve_listed_asset(self, name: str, text: str) -> Asset:
        text = normalize_asset_name(name, text)
        asset = self._deployment.find_listed_asset(
            parse_address_argument(name, text) if _has_hex_prefix(text) else text
        )
        if asset is None:
            symbols = ", ".join(asset.symbol for asset in self._deployment.assets.values())
            raise create_argument_error(name, f"must be a listed asset: {symbols}")
        return asset

    def resolve_asset_or_launch(self, name: str, text: str) -> tuple[Asset, Launch | None]:
        text = normalize_asset_name(name, text)
        if self._deployment.find_listed_asset(text):
            return self.resolve_listed_asset(name, text), None
        if not (_has_hex_prefix(text) or parse_launch_id(text)):
            symbols = ", ".join(asset.symbol for asset in self._deployment.assets.values())
            problem = f"must be a listed asset ({symbols}), or a launch's address or id, never a launch's symbol"
            raise create_argument_error(name, problem)
        launch = self.resolve_launch(text, name)
        return Asset(launch.token), launch

    def resolve_trade_order(self, token: str, side: str, amount: str, asset: str | None, payer: str) -> Order:
        launch = self.resolve_launch(token)
        if asset is None or normalize_asset_name("asset", asset).lower() == launch.pair.address:
            currency = launch.pair
        else:
            currency = self.resolve_listed_asset("asset", asset)
        asset_in, asset_out = (currency, Asset(launch.token)) if side == "buy" else (Asset(launch.token), currency)
        amount_spec = parse_amount_argument(amount, asset_in, may_be_share=side == "sell")
        if amount_spec.share_bps and payer == PLACEHOLDER_WALLET:
            raise create_argument_error("wallet", "is required to sell a share of a balance")
        return Order(asset_in, asset_out, amount_spec, payer, payer, launch)

    def resolve_swap_order(self, from_asset: str, to_asset: str, amount: str, payer: str) -> Order:
        asset_in = self.resolve_listed_asset("from_asset", from_asset)
        asset_out = self.resolve_listed_asset("to_asset", to_asset)
        if asset_in == asset_out:
            raise create_argument_error("to_asset", "must differ from from_asset")
        return Order(asset_in, asset_out, parse_amount_argument(amount, asset_in, may_be_share=True), payer, payer)


def parse_address_argument(name: str, text: str) -> str:
    return parse_argument(name, parse_address_or_url, text)


def parse_recipient(name: str, text: str) -> str:
    """Refuses a URL: it may be a token's page or another chain's, and a payment cannot be undone."""
    if is_url(text):
        problem = "must be the address itself, not a URL, since funds go there; confirm it with the user"
        raise create_argument_error(name, problem)
    return parse_argument(name, parse_address, text)


def parse_amount_argument(text: str, asset: Asset, may_be_share: bool = False) -> AmountSpec:
    amount_spec = parse_argument("amount", lambda text: parse_amount_spec(text, asset.decimals), text)
    if amount_spec.share_bps and not may_be_share:
        problem = f"must be a number of {asset.label}; only a sell, a swap or a transfer takes a share of the balance"
        raise create_argument_error("amount", problem)
    return amount_spec


def normalize_asset_name(name: str, text: str) -> str:
    """The address in an explorer URL, or `text` without a ticker's `$`."""
    return re.sub(r"^\$(?=[A-Za-z])", "", parse_argument(name, extract_address, text).strip())


def _has_hex_prefix(text: str) -> bool:
    return text[:2].lower() == "0x"
