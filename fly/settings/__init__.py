"""Settings are read at start. An invalid one aborts the start, and no tool argument changes one."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from fly.core.errors import ParseError
from fly.core.redact import protect_password
from fly.deployment import Deployment, load_deployment
from fly.evm.explorer_urls import parse_address_or_url
from fly.evm.hashing import parse_address
from fly.rules.policy import EffectivePolicy, Policy
from fly.settings import parsers
from fly.settings.paper import PaperKey, read_paper_balances
from fly.settings.policy import read_policy
from fly.settings.source import SettingsSource, create_setting_error
from fly.settings.state_dir import resolve_state_dir
from fly.wallet.key import Key
lazy from fly.settings.envelope import read_envelope, read_signed_policy
lazy from fly.settings.password_command import run_password_command

_PASSWORD_SETTINGS = ("FLY_KEYSTORE_PASSWORD", "FLY_KEYSTORE_PASSWORD_FILE", "FLY_KEYSTORE_PASSWORD_COMMAND")


class Settings(NamedTuple):
    deployment: Deployment
    rpc_urls: tuple[str, ...]
    logs_rpc_urls: tuple[str, ...]
    key: Key | None  # a `PaperKey` under FLY_PAPER
    wallet: str | None
    effective_policy: EffectivePolicy
    enable_writes: bool
    require_envelope: bool
    dry_run: bool
    unattended: bool
    state_dir: str
    logo_dir: str | None
    details_url: str | None
    ipfs_url: str | None
    notify_url: str | None
    notify_format: str
    session: str | None
    background: bool
    index_max_mb: int
    paper_balances: Mapping[str, int]
    source: SettingsSource
    file_error: str | None = None  # set while the settings file of a running instance is invalid
    is_key_removed: bool = False  # from the settings file of a running instance

    @property
    def is_paper(self) -> bool:
        return isinstance(self.key, PaperKey)

    @property
    def why_no_signatures(self) -> str | None:
        """The only precondition for signing token metadata, which moves no funds."""
        if self.key is None:
            return "no key is set (FLY_PRIVATE_KEY or FLY_KEYSTORE)"
        if self.is_key_removed:
            return "the settings file no longer names this wallet's key"
        if self.require_envelope and not self.effective_policy.root:
            return "FLY_REQUIRE_ENVELOPE is on and FLY_POLICY is not set"
        return None

    @property
    def why_no_writes(self) -> str | None:
        if self.key and not self.is_key_removed and not self.enable_writes:
            return "FLY_ENABLE_WRITES is off"
        if self.why_no_signatures:
            return self.why_no_signatures
        if not self.effective_policy.policy.max_per_tx:
            return "FLY_MAX_PER_TX sets no cap"
        return None

    @property
    def runs_strategies(self) -> bool:
        return self.why_no_writes is None and self.effective_policy.policy.allow_strategies


def load_settings(environment: Mapping[str, str] = os.environ, file: str | None = None) -> Settings:
    return parse_settings(SettingsSource(environment, file))


def parse_settings(source: SettingsSource) -> Settings:
    if is_paper := "FLY_PAPER" in source:
        source.remove_key_settings()
    state_dir = resolve_state_dir(source)  # first: it decides what `~` means in the keystore's path
    key = _read_key(source)  # next, so that secrets are registered for redaction before another setting can fail
    deployment = read_deployment(source)
    wallet = source.get("FLY_WALLET", parse_address_or_url, None)
    if key and wallet and wallet != key.address:
        raise create_setting_error("FLY_WALLET", "is not the key's address; it is for use without a key")
    settings = Settings(
        deployment=deployment,
        rpc_urls=read_rpc_urls(source, deployment),
        logs_rpc_urls=source.get("FLY_LOGS_RPC_URL", parsers.parse_urls, ()),
        key=key,
        wallet=wallet,
        effective_policy=EffectivePolicy(Policy() if "FLY_POLICY" in source else read_policy(source, deployment)),
        enable_writes=source.get("FLY_ENABLE_WRITES", parsers.parse_flag, False),
        require_envelope=source.get("FLY_REQUIRE_ENVELOPE", parsers.parse_flag, False),
        dry_run=source.get("FLY_DRY_RUN", parsers.parse_flag, False),
        unattended=source.get("FLY_UNATTENDED", parsers.parse_flag, False),
        state_dir=state_dir,
        logo_dir=source.get("FLY_LOGO_DIR", parsers.parse_directory, None),
        details_url=source.get("FLY_DETAILS_URL", parsers.parse_url, None),
        ipfs_url=source.get("FLY_IPFS_URL", parsers.parse_url, None),
        notify_url=source.get("FLY_NOTIFY_URL", parsers.parse_url, None),
        notify_format=source.get("FLY_NOTIFY_FORMAT", parsers.parse_notify_format, "json"),
        session=source.get("FLY_SESSION", parse_address, None),
        background=source.get("FLY_BACKGROUND", parsers.parse_flag, True),
        index_max_mb=source.get("FLY_INDEX_MAX_MB", parsers.build_integer_parser(10**6, minimum=1), 500),
        paper_balances=read_paper_balances(source, deployment),
        source=source,
    )
    if is_paper:
        return _convert_to_paper(settings)
    if "FLY_POLICY" in source or "FLY_ROOT_ADDRESS" in source:
        return settings._replace(effective_policy=read_signed_policy(source, deployment, key, settings.state_dir))
    return settings


def _convert_to_paper(settings: Settings) -> Settings:
    """The settings that protect a key do not apply. An envelope supplies its limits, with no root."""
    source, deployment = settings.source, settings.deployment
    if "FLY_POLICY" in source and (envelope := source.get("FLY_POLICY", read_envelope, None)):
        policy = envelope.policy.intersect(read_policy(source, deployment, envelope.policy))
    else:
        policy = read_policy(source, deployment, Policy(allow_strategies=True))
    return settings._replace(
        key=PaperKey(),
        wallet=None,
        effective_policy=EffectivePolicy(policy),
        enable_writes=True,
        require_envelope=False,
    )


def read_deployment(source: SettingsSource) -> Deployment:
    deployment = source.get("FLY_DEPLOYMENT", lambda name: load_deployment(parsers.parse_path(name)), None)
    return deployment or load_deployment("robinhood")


def read_rpc_urls(source: SettingsSource, deployment: Deployment) -> tuple[str, ...]:
    try:
        return source.get("FLY_RPC_URL", parsers.parse_urls, None) or parsers.parse_urls(deployment.rpc_url)
    except ValueError as error:
        raise create_setting_error("FLY_DEPLOYMENT", f"names a file whose rpc_url {error}") from None


def _read_key(source: SettingsSource) -> Key | None:
    secret = source.get("FLY_PRIVATE_KEY", parsers.parse_private_key, None)
    passwords = _read_passwords(source)
    if "FLY_KEYSTORE" not in source:
        if passwords:
            name = next(name for name in _PASSWORD_SETTINGS if name in source)
            raise create_setting_error(name, "is set without FLY_KEYSTORE")
        return Key(secret) if secret else None
    if secret:
        raise create_setting_error("FLY_PRIVATE_KEY and FLY_KEYSTORE", "are both set; choose one")
    if len(passwords) != 1:
        raise create_setting_error("FLY_KEYSTORE", f"needs one of {', '.join(_PASSWORD_SETTINGS)}, and only one")
    (password,) = passwords
    # The command must not run while settings load, so the address has to be known without unlocking.
    wallet = source.get("FLY_WALLET", parse_address_or_url, None) if callable(password) else None
    key = source.get("FLY_KEYSTORE", lambda path: Key.from_keystore(parsers.parse_path(path), password, wallet), None)
    if key and callable(password) and not key.claimed_address:
        raise create_setting_error(
            "FLY_KEYSTORE", "has no address field, so FLY_KEYSTORE_PASSWORD_COMMAND needs FLY_WALLET"
        )
    return key


def _read_passwords(source: SettingsSource) -> list[str | Callable[[], str]]:
    passwords: list[str | Callable[[], str]] = []
    for name, read in (("FLY_KEYSTORE_PASSWORD", str), ("FLY_KEYSTORE_PASSWORD_FILE", read_password)):
        if (password := source.get(name, read, None)) is not None:
            protect_password(password)
            passwords.append(password)
    if command := source.get("FLY_KEYSTORE_PASSWORD_COMMAND", parsers.parse_command, None):
        working_directory = os.path.dirname(source.file) if source.file else None
        passwords.append(partial(run_password_command, command, working_directory))
    return passwords


def read_password(path: str) -> str:
    try:
        with open(parsers.parse_path(path), encoding="utf-8-sig") as file:
            return file.readline(10_000).removesuffix("\n")
    except OSError, UnicodeError:
        raise ParseError("must be the path of a readable UTF-8 file with the password on its first line") from None
