"""`fly session`: the owner's commands for an on-chain session. It never uses the server's key."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from fly.amounts import ETH, Asset, parse_amount
from fly.cli.options import add_settings_option, create_parser
from fly.cli.owner_wallet import Action, OwnerWallet
from fly.core.durations import parse_duration
from fly.core.errors import FlyError, create_argument_error, parse_argument
from fly.deployment import Deployment
from fly.evm import methods
from fly.evm.hashing import ZERO_ADDRESS, parse_address, to_checksum_address
from fly.evm.transaction import Step
from fly.rules.policy import UNLIMITED
from fly.session import owner
from fly.session.contract import DEPLOYER, V2_LAUNCHPAD, V3_LAUNCHPAD, compute_factory_address
from fly.session.status import SessionStatus
from fly.session.terms import MIN_DELAY_S, Limits, Rule, get_price_decimals
from fly.settings import parsers
from fly.tools.results.session import serialize_limits, serialize_rule, serialize_status

_RULE_OPTIONS = {
    "--cap": ("ASSET=TRADE/DAY", "the maximum spend per trade and per 24 hours, such as ETH=0.01/0.05"),
    "--no-cap": ("ASSET", "remove a cap"),
    "--list": ("TOKEN", "allow buying it under --listed-only"),
    "--unlist": ("TOKEN", "undo --list"),
    "--min-price": ("TOKEN=PRICE", "never sell below this, in the pair asset for one token; 0 for none"),
    "--max-price": ("TOKEN=PRICE", "never buy above this; 0 for none"),
}
_UNVERIFIED = (
    "This deployment's factory did not create this contract. It may be a session of another deployment or an "
    "imitation, so its owner and limits are unverified, and the server does not trade through it."
)


class _Terms(NamedTuple):
    limits: Limits
    rules: list[Rule]
    v3_pairs: dict[str, str]
    display_fields: dict[str, Any]


def run(argv: list[str]) -> int:
    options = _build_parser().parse_args(argv)
    wallet = OwnerWallet(options)
    result = options.command(wallet, options)
    print(json.dumps(wallet.execute_action(result) if isinstance(result, Action) else result, indent=2))
    return 0


def _deploy_factory(wallet: OwnerWallet, _: Namespace) -> Action | dict[str, Any]:
    details = {"factory": to_checksum_address(compute_factory_address(wallet.deployment))}
    if wallet.has_code(compute_factory_address(wallet.deployment)):
        return {"status": "already_deployed", **details}
    if not wallet.has_code(DEPLOYER):
        raise FlyError("no_deployer", f"This chain has no deterministic deployer at {to_checksum_address(DEPLOYER)}.")
    return Action("Deploy the session factory.", owner.deploy_factory(wallet.deployment), None, details)


def _predict_address(wallet: OwnerWallet, options: Namespace) -> dict[str, Any]:
    v2_only_session = owner.predict(wallet.deployment, wallet.resolve_owner(), options.salt, v2_only=True)
    return _describe_new_session(wallet, options) | {"v2_only_session": to_checksum_address(v2_only_session)}


def _describe_new_session(wallet: OwnerWallet, options: Namespace) -> dict[str, Any]:
    owner_address = wallet.resolve_owner()
    return {
        "session": to_checksum_address(owner.predict(wallet.deployment, owner_address, options.salt)),
        "owner": to_checksum_address(owner_address),
        "launchpads": [name for name in (V2_LAUNCHPAD, V3_LAUNCHPAD) if name in wallet.deployment.launchpads],
    }


def _create_session(wallet: OwnerWallet, options: Namespace) -> Action:
    details = _describe_new_session(wallet, options)
    if not wallet.has_code(compute_factory_address(wallet.deployment)):
        raise FlyError("no_factory", "The session factory is not on this chain yet. Run `fly session deploy-factory`.")
    delay_s = parse_argument("--delay", parse_duration, options.delay) if options.delay else MIN_DELAY_S
    now = wallet.chain.rpc.request(methods.get_block()).timestamp
    limits, rules, v3_pairs, terms = _parse_requested_terms(wallet, options, None, now)
    step = owner.create(wallet.deployment, limits, rules, delay_s, options.salt, v3_pairs)
    summary = "Create a session. It can spend nothing until the owner approves an asset."
    return Action(summary, step, wallet.resolve_owner(), details | terms | {"widening_delay_s": delay_s})


def _wrap_eth(wallet: OwnerWallet, options: Namespace) -> Action:
    amount = _parse_amount_argument("The amount", options.amount, ETH.decimals)
    return Action(f"Wrap {ETH.format_with_symbol(amount)} as WETH.", owner.wrap(wallet.deployment, amount), None, {})


def _approve_asset(wallet: OwnerWallet, options: Namespace) -> Action:
    status = wallet.fetch_status(include_tokens=False)
    if options.amount == "0":
        asset = wallet.resolve_asset("The asset", options.asset)
        step = owner.approve(wallet.deployment, status.address, asset.address, 0)
        return _build_owner_action(status, f"Withdraw the session's approval for {asset.label}.", step)
    status.require_genuine()
    asset = wallet.resolve_token("The asset", options.asset)
    unlimited = options.amount.lower() == "unlimited"
    amount = UNLIMITED if unlimited else _parse_amount_argument("The amount", options.amount, asset.decimals)
    formatted = f"any amount of {asset.label}" if unlimited else asset.format_with_symbol(amount)
    step = owner.approve(wallet.deployment, status.address, asset.address, amount)
    return _build_owner_action(
        status, f"Let the session pull {formatted}, within its limits.", step, grants_access=True
    )


def _set_limits(wallet: OwnerWallet, options: Namespace) -> Action:
    status = wallet.fetch_status()
    limits, rules, v3_pairs, terms = _parse_requested_terms(wallet, options, status, status.now)
    if (limits, rules, status.pending) == (status.limits, [], None):
        raise FlyError("nothing_to_change", "Name a limit that is to change; see `fly session set --help`.")
    summary = (
        f"Set limits. Narrower limits apply at once; wider ones need `fly session apply` after {status.delay_s} s."
    )
    summary += " The pending widening is discarded." if status.pending else ""
    if any(rule.token not in status.tokens for rule in rules):
        status = wallet.fetch_status(rule.token for rule in rules)
    step = owner.set_limits(wallet.deployment, status.address, limits, rules, v3_pairs)
    warnings = list(_list_blocked_sales(status, limits, rules, v3_pairs, wallet.deployment))
    return _build_owner_action(status, summary, step, warnings=warnings, **terms)


def _list_blocked_sales(
    status: SessionStatus, limits: Limits, rules: list[Rule], v3_pairs: dict[str, str], deployment: Deployment
) -> Iterator[str]:
    """What cannot be sold after `set`. Until `apply`, the contract holds the intersection of old and new terms."""
    until_applied = f"until `fly session apply`, in {status.delay_s} s at the earliest"
    if limits.key == ZERO_ADDRESS:
        yield "Without a key the session sells nothing, not even for a stop-loss."
    elif limits.key != status.limits.key:
        yield f"Neither key can sell, not even for a stop-loss, {until_applied}."
    requested = {rule.token: rule for rule in rules}
    for address, token in status.tokens.items():
        old, new, label = token.rule, requested.get(address, token.rule), deployment.get_asset(address).label
        if token.pair is None and address not in v3_pairs:
            if old.capped and not new.capped:
                yield f"Launches paired with {label} cannot be sold after this. `--cap {label}=0/0` stops only buys."
        elif new.capped and not min(new.per_trade, new.per_day):
            checksummed = to_checksum_address(address)
            yield (
                f"{label} cannot be sold after this, not even by a stop-loss: its cap is 0 and no widening is pending "
                f"for it. Add `--cap {checksummed}=TRADE/DAY` or `--no-cap {checksummed}` to this command."
            )
        elif (old.capped or new.capped) and not min(old.per_trade, old.per_day, new.per_trade, new.per_day):
            yield f"{label} cannot be sold, not even by a stop-loss, {until_applied}."


def _apply_widening(wallet: OwnerWallet, _: Namespace) -> Action:
    status = wallet.fetch_status()
    pending = _build_report(status, wallet.deployment)["pending"]
    if pending and pending["ready_in_s"]:
        raise FlyError("too_early", f"The widening may be applied in {pending['ready_in_s']} s.")
    step = owner.apply_widening(status.address)
    return _build_owner_action(status, "Apply the widening.", step, grants_access=True, widening=pending)


def _revoke_session(wallet: OwnerWallet, _: Namespace) -> Action:
    status = wallet.fetch_status(include_tokens=False)  # reading tokens calls the launchpad, which may be what failed
    return _build_owner_action(status, "Revoke the session permanently.", owner.revoke(status.address))


def _rescue_token(wallet: OwnerWallet, options: Namespace) -> Action:
    status, asset = (
        wallet.fetch_status(include_tokens=False),
        wallet.resolve_asset("The asset", options.asset),
    )
    step = owner.rescue(wallet.deployment, status.address, asset.address)
    return _build_owner_action(status, f"Return the {asset.label} that was sent to the session.", step)


def _get_status(wallet: OwnerWallet, _: Namespace) -> dict[str, Any]:
    return _build_report(wallet.fetch_status(), wallet.deployment)


def _build_report(status: SessionStatus, deployment: Deployment) -> dict[str, Any]:
    if status.is_session:
        return dict(serialize_status(status, deployment))
    # `missing_approvals` would invite the owner to approve an unverified contract.
    report = serialize_status(status._replace(is_session=True), deployment)
    return {"warnings": [_UNVERIFIED], **report, "missing_approvals": []}


def _build_owner_action(
    status: SessionStatus,
    summary: str,
    step: Step,
    grants_access: bool = False,
    warnings: Sequence[str] = (),
    **details: Any,
) -> Action:
    if all_warnings := [*([] if status.is_session else [_UNVERIFIED]), *warnings]:
        details["warnings"] = all_warnings
    return Action(
        summary, step, status.owner, {"session": to_checksum_address(status.address), **details}, grants_access
    )


def _build_parser() -> ArgumentParser:
    parser = create_parser("session", "Create and manage an on-chain session, as its owner.", with_settings=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, command: Callable[..., Any], help_text: str, *positionals: str) -> ArgumentParser:
        child = commands.add_parser(name, help=help_text, description=help_text, allow_abbrev=False)
        add_settings_option(child)
        child.set_defaults(command=command, keystore=None, password_file=None)
        for positional in positionals:
            child.add_argument(positional, metavar=positional.upper())
        if command is not _get_status:
            child.add_argument("--keystore", metavar="FILE", help="the owner's; without it nothing is signed")
            child.add_argument("--password-file", metavar="FILE", help="holds the keystore's password")
        if command in (_predict_address, _create_session):
            child.add_argument("--owner", metavar="ADDRESS", help="needed without --keystore")
            child.add_argument("--salt", metavar="N", type=int, default=0, help="distinguishes one owner's sessions")
        elif command not in (_deploy_factory, _wrap_eth):
            child.add_argument("--session", metavar="ADDRESS", help="FLY_SESSION by default")
        return child

    add_command("deploy-factory", _deploy_factory, "deploy the session factory, once for each chain")
    add_command("predict", _predict_address, "print the address that a session will have")
    create = add_command("create", _create_session, "create a session")
    create.add_argument("--delay", metavar="DURATION", help="the delay before a widening; 1h by default and at least")
    _add_terms_options(create, required=True)
    add_command("wrap", _wrap_eth, "turn the owner's ETH into WETH, which a session spends", "amount")
    add_command(
        "approve", _approve_asset, "let the session pull an amount of an asset, or `unlimited`", "asset", "amount"
    )
    _add_terms_options(
        add_command("set", _set_limits, "narrow limits now, or start the delay for wider ones"), required=False
    )
    add_command("apply", _apply_widening, "apply a widening whose delay has passed")
    add_command("revoke", _revoke_session, "end the session, immediately and permanently")
    add_command("rescue", _rescue_token, "recover a token that was sent to the session by mistake", "asset")
    add_command("status", _get_status, "print limits, today's remaining budget, pending changes and missing approvals")
    return parser


def _add_terms_options(parser: ArgumentParser, required: bool) -> None:
    parser.add_argument("--key", metavar="ADDRESS", required=required, help="the server's address, or `none` to pause")
    parser.add_argument("--expires", metavar="DURATION", required=required, help="from now, such as 7d")
    for name in ("trades_per_day", "max_slippage_bps", "max_impact_bps"):
        default_help = f"{Limits._field_defaults[name]} in a new session"
        parser.add_argument("--" + name.replace("_", "-"), metavar="N", type=int, help=default_help)
    parser.add_argument("--listed-only", metavar="on|off", help="buy only tokens named by --list")
    for flag, (metavar, help_text) in _RULE_OPTIONS.items():
        parser.add_argument(flag, dest=flag, metavar=metavar, action="append", default=[], help=help_text)


def _parse_requested_terms(wallet: OwnerWallet, options: Namespace, status: SessionStatus | None, now: int) -> _Terms:
    """Returns the current limits and rules overridden by `options`. `status` is None for a new session."""
    limits = status.limits if status else Limits(ZERO_ADDRESS, 0)
    current_rules = {address: token.rule for address, token in status.tokens.items()} if status else {}
    overrides = {name: value for name in Limits._fields if (value := getattr(options, name, None)) is not None}
    if "key" in overrides:
        overrides["key"] = (
            ZERO_ADDRESS if options.key.lower() == "none" else parse_argument("--key", parse_address, options.key)
        )
    if "listed_only" in overrides:
        overrides["listed_only"] = parse_argument("--listed-only", parsers.parse_flag, options.listed_only)
    if options.expires is not None:
        overrides["expiry"] = now + parse_argument("--expires", parse_duration, options.expires)
    limits = limits._replace(**overrides)
    limits.validate()

    changes: dict[str, dict[str, Any]] = {}
    pairs: dict[str, str | None] = {}
    v3_pairs: dict[str, str] = {}
    for flag in _RULE_OPTIONS:
        for text in getattr(options, flag):
            name, _, value = text.partition("=")
            asset = wallet.resolve_token(flag, name)
            if launch := wallet.fetch_launch(V2_LAUNCHPAD, asset.address):
                pair: Asset | None = launch.pair
            elif pair := _find_v3_pair(wallet, status, asset):
                v3_pairs[asset.address] = pair.address
            change, previous = _parse_rule_change(flag, value, asset, pair), changes.setdefault(asset.address, {})
            if change.keys() & previous.keys():
                raise create_argument_error(flag, f"repeats or contradicts another option for {asset.label}")
            previous |= change
            pairs[asset.address] = pair.address if pair else None
    rules = [current_rules.get(token, Rule(token))._replace(**change) for token, change in changes.items()]
    formatted = [serialize_rule(rule, pairs[rule.token], wallet.deployment) for rule in rules]
    return _Terms(limits, rules, v3_pairs, {"limits": serialize_limits(limits), "rules": formatted})


def _find_v3_pair(wallet: OwnerWallet, status: SessionStatus | None, asset: Asset) -> Asset | None:
    """For a token that is not a V2 launch. V3's factory is not trusted, so it is the last source."""
    if asset.address in wallet.deployment.assets or (status and status.v3_pins is None):
        return None
    if status and (token := status.tokens.get(asset.address)):  # its first rule or buy has fixed the pair
        return None if token.pair is None else wallet.deployment.get_asset(token.pair)
    launch = wallet.fetch_launch(V3_LAUNCHPAD, asset.address)
    return launch.pair if launch else None


def _parse_rule_change(flag: str, value: str, asset: Asset, pair: Asset | None) -> dict[str, Any]:
    metavar = _RULE_OPTIONS[flag][0]
    if bool(value) != ("=" in metavar) or value.count("/") != metavar.count("/"):
        raise create_argument_error(flag, f"must have the form {metavar}")
    if flag == "--no-cap":
        return {"capped": False, "per_trade": 0, "per_day": 0}
    if flag == "--cap":
        per_trade, per_day = (_parse_amount_argument(flag, part, asset.decimals) for part in value.split("/"))
        if per_trade > per_day > 0:
            raise create_argument_error(flag, f"allows more in one trade than in a day; its form is {metavar}")
        return {"capped": True, "per_trade": per_trade, "per_day": per_day}
    if pair is None:
        raise create_argument_error(flag, f"is for launches that the session can trade, and {asset.label} is not one")
    if flag in ("--list", "--unlist"):
        return {"listed": flag == "--list"}
    return {
        "min_price" if flag == "--min-price" else "max_price": _parse_amount_argument(
            flag, value, get_price_decimals(pair)
        )
    }


def _parse_amount_argument(name: str, text: str, decimals: int) -> int:
    return parse_argument(name, lambda number: parse_amount(number, decimals), text)
