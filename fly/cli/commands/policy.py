"""`fly policy`: the root's offline commands. They use no network, and read the root key only from a keystore."""

import json
import os
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from functools import partial

from fly.cli import files, prompts
from fly.cli.formatting import describe_envelope, describe_plan, format_utc_time
from fly.cli.options import add_settings_option, create_parser, find_settings_file
from fly.core.durations import parse_duration
from fly.core.errors import FlyError, ParseError, create_argument_error, parse_argument
from fly.core.files import parse_json
from fly.core.redact import log_warning
from fly.deployment import Deployment
from fly.evm.abi import to_hex
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.evm.typed_data import TypedData, encode_signature
from fly.rules.envelope import Envelope
from fly.rules.evaluate import ExecutionEstimate, SpendTotals, Verdict, decode_plan_or_reject, evaluate_intent
from fly.rules.intent import Intent
from fly.rules.plan import Plan
from fly.rules.policy import EffectivePolicy, Policy
from fly.rules.root_approval import MAX_APPROVAL_SECONDS, build_approval_typed_data
from fly.rules.root_request import PREFIX, RootRequest
from fly.settings import parsers, read_deployment
from fly.settings.envelope import read_envelope
from fly.settings.policy import read_policy
from fly.settings.source import POLICY_SETTINGS, SettingsSource
from fly.trading.arguments import parse_address_argument
from fly.wallet.key import Key
from fly.wallet.signer import PolicyError

_CONFIRMATION_WORD = "sign"


def run(argv: list[str]) -> int:
    options = _build_parser().parse_args(argv)
    flags = {
        name: ",".join(values) for name in (*POLICY_SETTINGS, "FLY_POLICY") if (values := getattr(options, name, None))
    }
    source = SettingsSource({**os.environ, **flags}, find_settings_file(options))
    options.command(options, source, read_deployment(source))
    return 0


def _sign_envelope(options: Namespace, source: SettingsSource, deployment: Deployment) -> None:
    envelope = _build_envelope(options, source, deployment)
    key = _unlock_root_key(options)
    envelope = _set_root(envelope, key.address)
    _log_lines(describe_envelope(envelope, deployment))
    files.write_new_file(options.out, envelope.to_file(_confirm_and_sign(key, envelope.build_typed_data())))
    _print_usage_hint(envelope, options.out)


def _export_typed_data(options: Namespace, source: SettingsSource, deployment: Deployment) -> None:
    envelope = _set_root(_build_envelope(options, source, deployment), parse_address_argument("--root", options.root))
    _log_lines(describe_envelope(envelope, deployment))
    _write_output(options.out, json.dumps(envelope.build_typed_data().to_json(), indent=2))


def _attach_signature(options: Namespace, *_: object) -> None:
    envelope = files.read_input_file("The typed data", options.file, _parse_unsigned_envelope)
    signature = files.read_signature(options.signature)
    try:
        content = envelope.to_file(signature)
    except ValueError as error:
        raise FlyError("bad_signature", f"This {error}.", verdict="reject") from None
    files.write_new_file(options.out, content)
    _print_usage_hint(envelope, options.out)


def _show_envelope(options: Namespace, _: SettingsSource, deployment: Deployment) -> None:
    envelope = files.read_input_file("The file", options.file, Envelope.from_file)
    if envelope.chain_id != deployment.chain_id:
        raise create_argument_error(
            "The envelope", f"is for chain {envelope.chain_id}; set FLY_DEPLOYMENT to name its assets"
        )
    print(*describe_envelope(envelope, deployment), sep="\n")
    print("The signature is that root's. Anyone can sign an envelope, so check that the root is yours.")
    if time.time() >= envelope.expires_at:
        print("It has expired.")


def _approve_request(options: Namespace, source: SettingsSource, deployment: Deployment) -> None:
    parse = partial(RootRequest.from_text, deployment=deployment)
    is_pasted = options.request.strip().upper().startswith(PREFIX)
    plan, expires_at = (
        parse_argument("The request", parse, options.request)
        if is_pasted
        else files.read_input_file("The request's file", options.request, parse)
    )
    if not 0 < expires_at - time.time() <= MAX_APPROVAL_SECONDS:
        problem = (
            f"lasts until {format_utc_time(expires_at)}, which by this machine's clock is past or over an hour away"
        )
        raise FlyError("expired", f"The request {problem}.", verdict="reject")
    envelope = source.get("FLY_POLICY", read_envelope, None)
    if envelope and (envelope.chain_id, envelope.hot_wallet) != (deployment.chain_id, plan.wallet):
        raise FlyError("wrong_wallet", "The request is not from the envelope's hot wallet.", verdict="reject")
    block = read_policy(source, deployment).block | (envelope.policy.block if envelope else frozenset())
    intent = _decode_unblocked_intent(plan, deployment, block)
    _log_lines(describe_plan(plan, deployment))
    log_warning(
        f"It lets {to_checksum_address(plan.wallet)} do this once, past its caps, until {format_utc_time(expires_at)}."
    )
    _log_lines(_list_caveats(plan, intent, bool(block)))
    typed_data = build_approval_typed_data(deployment.chain_id, plan.wallet, intent, expires_at, plan.id)
    if options.keystore is None:
        return _write_output(options.out, json.dumps(typed_data.to_json(), indent=2))
    key = _unlock_root_key(options)
    if envelope and key.address != envelope.root:
        raise create_argument_error("--keystore", "is not the envelope's root")
    return _write_output(options.out, to_hex(_confirm_and_sign(key, typed_data)))


def _decode_unblocked_intent(plan: Plan, deployment: Deployment, block: frozenset[str]) -> Intent:
    """The server's signer applies every other limit: it has the ledger and the prices."""
    decode_context, policy = plan.build_decode_context(deployment), Policy(block=block)
    intent = decode_plan_or_reject(plan.steps, decode_context, policy)
    if isinstance(intent, Verdict):
        raise PolicyError(intent)
    verdict = evaluate_intent(
        intent, decode_context, EffectivePolicy(policy), SpendTotals(), ExecutionEstimate(), int(time.time())
    )
    if verdict.code == "blocked":
        raise PolicyError(verdict)
    return intent


def _list_caveats(plan: Plan, intent: Intent, has_blocklist: bool) -> Iterator[str]:
    if intent.is_trade:
        yield "Not checked offline: whether that minimum is fair. The signer applies its slippage and impact caps."
    for launch in plan.launches.values():
        token = to_checksum_address(launch.token)
        venue = f"with the curve {to_checksum_address(launch.curve)}" if launch.has_curve else f"of {launch.launchpad}"
        yield (
            f"Not checked offline: that {token} is a launch {venue}, "
            "and who created it. The signer takes those from the factory, and your signature fits only the assets, "
            "amounts and recipient above. An asset without a symbol is shown as if it had 18 decimals."
        )
    if plan.session != ZERO_ADDRESS:
        session = to_checksum_address(plan.session)
        yield f"Not checked offline: who owns the session {session}. The signer queries the contract."
    if not has_blocklist:
        yield "No blocked address is set here; use --policy or --block. The signer applies its own list."


def _build_envelope(options: Namespace, source: SettingsSource, deployment: Deployment) -> Envelope:
    policy, now = read_policy(source, deployment), int(time.time())
    if not policy.max_per_tx:
        raise create_argument_error(
            "--max-per-tx or FLY_MAX_PER_TX", "must set a cap, such as ETH=0.005, or nothing can be sent"
        )
    serial = now  # increases without stored state
    if options.serial is not None:
        serial = parse_argument("--serial", parsers.build_integer_parser(2**48 - 1), options.serial)
    expires_at = now + parse_argument("--expires", parse_duration, options.expires)
    hot_wallet = parse_address_argument("--hot", options.hot)
    return Envelope(deployment.chain_id, ZERO_ADDRESS, hot_wallet, serial, now, expires_at, policy)


def _set_root(envelope: Envelope, root: str) -> Envelope:
    if root == envelope.hot_wallet:
        raise create_argument_error("--hot", "is the root itself; the hot wallet must be another key")
    return envelope._replace(root=root)


def _parse_unsigned_envelope(text: str) -> Envelope:
    content = parse_json(text)
    try:
        return Envelope.from_typed_data(content)
    except ValueError:
        raise ParseError("is not what `fly policy typed-data` writes, or it was edited") from None


def _unlock_root_key(options: Namespace) -> Key:
    password = prompts.request_password(options.password_file, "Root keystore password: ")
    key = parse_argument(
        "--keystore", lambda path: Key.from_keystore(parsers.parse_path(path), password), options.keystore
    )
    key.unlock()
    return key


def _confirm_and_sign(key: Key, typed_data: TypedData) -> bytes:
    if (
        prompts.read_answer(f"Type {_CONFIRMATION_WORD} to sign as {to_checksum_address(key.address)}:").lower()
        != _CONFIRMATION_WORD
    ):
        raise FlyError("declined", "Nothing was signed.")
    return encode_signature(key.sign_digest(typed_data.compute_digest()))


def _log_lines(lines: Iterable[str]) -> None:
    log_warning("\n".join(lines))


def _print_usage_hint(envelope: Envelope, path: str) -> None:
    root = to_checksum_address(envelope.root)
    print(f"Wrote {path}. On the server, set FLY_POLICY to its path and FLY_ROOT_ADDRESS to {root}")


def _write_output(path: str | None, text: str) -> None:
    if path:
        files.write_new_file(path, text + "\n")
    print(f"Wrote {path}" if path else text)


def _build_parser() -> ArgumentParser:
    parser = create_parser("policy", "Sign and display limits with the root key, offline.", with_settings=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, function: object, help_text: str) -> ArgumentParser:
        subparser = commands.add_parser(name, help=help_text, description=help_text, allow_abbrev=False)
        subparser.set_defaults(command=function)
        add_settings_option(subparser)
        return subparser

    sign = add_command("sign", _sign_envelope, "sign an envelope of limits with the root's keystore")
    typed_data_parser = add_command(
        "typed-data", _export_typed_data, "write the same envelope, unsigned, for a hardware wallet"
    )
    attach = add_command(
        "attach", _attach_signature, "combine that typed data and the wallet's signature into an envelope"
    )
    show = add_command("show", _show_envelope, "display an envelope")
    approve = add_command(
        "approve", _approve_request, "decode a request from `fly approve`, and approve it once, above the caps"
    )

    typed_data_parser.add_argument("--root", required=True, metavar="ADDRESS", help="the hardware wallet's address")
    attach.add_argument("file", metavar="TYPED_DATA")
    attach.add_argument("--signature", required=True, metavar="HEX_OR_FILE")
    show.add_argument("file", metavar="ENVELOPE")
    approve.add_argument("request", metavar="REQUEST", help="its file, or the text of its QR code")
    approve.add_argument("--policy", dest="FLY_POLICY", nargs=1, metavar="ENVELOPE", help="for its blocked addresses")
    approve.add_argument("--block", dest="FLY_BLOCK", action="append", metavar="ADDRESSES", help="as FLY_BLOCK")
    signer = approve.add_mutually_exclusive_group(required=True)
    signer.add_argument("--typed-data", action="store_true", help="write typed data for a hardware wallet to sign")
    for each in (sign, signer):
        each.add_argument("--keystore", required=each is sign, metavar="FILE", help="the root's keystore")
    for each in (sign, approve):
        each.add_argument("--password-file", metavar="FILE", help="its password; prompted for otherwise")
    for each in (sign, typed_data_parser, attach, approve):
        each.add_argument("--out", required=each in (sign, attach), metavar="FILE", help="a new file for the result")
    for each in (sign, typed_data_parser):
        each.add_argument("--hot", required=True, metavar="ADDRESS", help="the server's wallet")
        each.add_argument("--expires", required=True, metavar="DURATION", help="such as 7d")
        each.add_argument("--serial", metavar="N", help="above every earlier envelope's; the time by default")
        for name in POLICY_SETTINGS:
            flag = "--" + name.removeprefix("FLY_").lower().replace("_", "-")
            each.add_argument(flag, dest=name, action="append", metavar="VALUE", help=f"as {name}")
    return parser
