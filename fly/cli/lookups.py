"""Fetches what a screen adds to a tool's result. A failed look-up only leaves those details out."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import batched
from typing import Any

from fly.amounts import UNLISTED_DECIMALS, parse_amount
from fly.core.errors import FlyError
from fly.core.request_context import RequestContext
from fly.evm.hashing import to_checksum_address
lazy from fly.analytics.summaries import request_stable_rate
lazy from fly.app import App
lazy from fly.evm.bulk_calls import fetch_names
lazy from fly.launchpads.imitation import find_imitated_asset
lazy from fly.strategies.kinds import decode_terms

type NamedToken = Mapping[str, Any]  # `token`, `creator_text` and perhaps `imitates`, as in a result's row

ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{40}\b")
_TIMEOUT_SECONDS = 8
_ADDRESSES_PER_CALL = 200


class Lookups:
    def __init__(self, app: App, fetches_names: bool = True, timeout: float = _TIMEOUT_SECONDS) -> None:
        self.stable_label = app.deployment.stable.label
        self._app, self._fetches_names, self._timeout = app, fetches_names, timeout
        self._tokens: dict[str, NamedToken | None] = {}  # by checksummed address; None if it is not a launch's token

    def add_token(self, token: NamedToken) -> None:
        self._tokens[token["token"]] = token

    def fetch_tokens(self, texts: Iterable[str | None]) -> dict[str, NamedToken]:
        """The launch tokens whose addresses occur in `texts`, by address."""
        addresses = dict.fromkeys(address for text in texts for address in ADDRESS.findall(text or ""))
        missing = [address for address in addresses if address not in self._tokens and self._fetches_names]
        self._tokens |= dict.fromkeys(missing)
        with self._ignore_failure():
            for group in batched(missing, _ADDRESSES_PER_CALL, strict=False):
                self._load_names([address.lower() for address in group])
        return {address: token for address in addresses if (token := self._tokens.get(address))}

    def fetch_stable_rates(self, labels: Iterable[str]) -> dict[str, Decimal]:
        """By label, the current price of one whole unit in the stable asset. Omits an asset without a price."""
        deployment, rates = self._app.deployment, {self.stable_label: Decimal(1)}
        assets = [asset for label in {*labels} - rates.keys() if (asset := deployment.find_listed_asset(label))]
        if not assets:
            return rates
        with self._ignore_failure():
            batch = self._app.chain.create_batch()
            requests = {asset: request_stable_rate(batch, deployment, asset.address) for asset in assets}
            batch.execute()
            for asset, request in requests.items():
                if rate := request.get_result():
                    scale = asset.decimals - deployment.stable.decimals
                    rates[asset.label] = (Decimal(rate.numerator) / rate.denominator).scaleb(scale)
        return rates

    def read_strategy_terms(self, strategy_id: str) -> str:
        """As the prepared id spells them, which is far shorter than the summary."""
        with self._ignore_failure(), suppress(TypeError, ValueError, LookupError, AttributeError):  # damaged terms
            record = self._app.strategies.get_strategy(strategy_id)
            return " ".join(decode_terms(record.kind, record.terms).list_id_fields(self._app.market))
        return ""

    def is_adoptable(self, holder: str, token: str, balance: str) -> bool:
        """Whether Fly would refuse to sell part of its own `balance` because the ledger lacks it."""
        wallet, token = self._app.wallet, token.lower()
        is_own = wallet.can_send_from(holder.lower()) and not (wallet.settings.is_paper or wallet.settings.session)
        if not is_own or token in wallet.policy.max_per_tx:
            return False
        with suppress(FlyError):
            return wallet.get_position(token).tokens < parse_amount(balance, UNLISTED_DECIMALS)
        return False

    def _load_names(self, addresses: list[str]) -> None:
        app, tokens = self._app, []
        for address, launch in app.launchpads.fetch_launches(addresses).items():
            with suppress(FlyError):  # a wallet, or a token that no launchpad knows
                launch.get_result()
                tokens.append(address)
        names = fetch_names(app.chain.rpc, app.deployment.contracts["multicall"], tokens) if tokens else []
        for token, (name, symbol) in zip(tokens, names, strict=True):
            self.add_token(
                {
                    "token": to_checksum_address(token),
                    "creator_text": {"name": name, "symbol": symbol},
                    "imitates": find_imitated_asset(app.deployment, token, name, symbol),
                }
            )

    @contextmanager
    def _ignore_failure(self) -> Iterator[None]:
        with suppress(FlyError), RequestContext(self._timeout):
            yield
