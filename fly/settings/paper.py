"""FLY_PAPER: the paper wallet's starting balances, and what stands in for its key."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Never

from fly.amounts import ETH
from fly.core.errors import FlyError, ParseError
from fly.deployment import Deployment
from fly.settings.policy import parse_amounts
from fly.settings.source import SettingsSource, create_setting_error
from fly.wallet.key import PAPER_PREFIX, Key
lazy from fly.evm.transaction import Signature

# Nobody holds its key, so no real signer accepts a plan for it.
PAPER_WALLET = f"0x{0xFA4E:040x}"
PAPER_EXAMPLE = "FLY_PAPER=ETH=1,USDG=1000"
PAPER_NOTICE = "FLY_PAPER is set: every trade is simulated, and no real funds can move."


class PaperKey(Key):
    """Holds no secret, so the signer applies every rule and its output is no valid transaction."""

    id_prefix = PAPER_PREFIX

    def __init__(self) -> None:
        super().__init__(b"", PAPER_WALLET)

    def unlock(self) -> str:
        return PAPER_WALLET

    def sign_digest(self, digest: bytes) -> Signature:
        return Signature(0, 0, 0)  # EIP-2 requires r and s above zero

    def export_secret(self) -> Never:
        raise FlyError("no_key", "The paper wallet has no key.")


def read_paper_balances(source: SettingsSource, deployment: Deployment) -> Mapping[str, int]:
    """By asset address. Empty without FLY_PAPER."""
    if "FLY_PAPER" in source and "FLY_SESSION" in source:
        raise create_setting_error("FLY_SESSION", "cannot be used with FLY_PAPER: a session contract is not simulated")
    return source.get("FLY_PAPER", partial(_parse_balances, deployment), {})


def get_paper_state_dir(state_dir: str) -> str:
    """A search for real ledgers never descends into it."""
    return os.path.join(state_dir, "paper")


def create_paper_refusal(action: str, reason: str) -> FlyError:
    message = f"FLY_PAPER is set, and paper trading cannot {action}: {reason}."
    return FlyError("not_on_paper", message, verdict="reject", paper=True)


def _parse_balances(deployment: Deployment, text: str) -> Mapping[str, int]:
    if not any(map(str.isdigit, text)) or text.isdigit():
        raise ParseError(f"must list starting balances, as in {PAPER_EXAMPLE}; to turn it off, remove it")
    balances = parse_amounts(deployment, text)
    if not balances.keys() <= deployment.assets.keys():
        raise ParseError("takes only listed assets, such as ETH and USDG; buy a launch's token on paper instead")
    if not balances.get(ETH.address):
        raise ParseError(f"must include some ETH, which pays for gas, as in {PAPER_EXAMPLE}")
    return balances
