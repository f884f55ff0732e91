"""`fly approve`: reviews requests that need the user's or the root's approval. It uses no key and no node."""

import io
import os
import shutil
import sys
import time
from argparse import Namespace
from typing import NamedTuple

from fly.cli import files, prompts
from fly.cli.extras import require_extra
from fly.cli.formatting import describe_plan, make_printable
from fly.cli.options import create_parser, find_settings_file
from fly.core.errors import FlyError, create_argument_error
from fly.core.redact import log_warning
from fly.deployment import Deployment
from fly.evm.abi import to_hex
from fly.evm.hashing import parse_address
from fly.evm.typed_data import TypedData
from fly.execution.approval import CONFIRMATION_WORD
from fly.rules.decoders.plan import decode_plan
from fly.rules.intent import DecodeError
from fly.rules.plan import Plan
from fly.rules.root_approval import build_approval_typed_data
from fly.rules.root_request import RootRequest
from fly.settings import read_deployment
from fly.settings.paper import PAPER_WALLET, get_paper_state_dir
from fly.settings.source import SettingsSource, create_setting_error
from fly.settings.state_dir import resolve_state_dir
from fly.wallet.approval_store import GRANTED_BY_USER, ApprovalRequest, ApprovalStore
from fly.wallet.database import Database, list_databases
from fly.wallet.ledger import Ledger

# White on black whatever the terminal's theme, since many scanners cannot read an inverted code.
_CONTRAST = "\x1b[97;40m{}\x1b[0m"


class PendingApproval(NamedTuple):
    request: ApprovalRequest
    database: Database
    deployment: Deployment

    @property
    def plan(self) -> Plan:
        return Plan.from_record(self.request.subject["plan"])

    def build_typed_data(self) -> TypedData:
        plan, request = self.plan, self.request
        intent = decode_plan(plan.steps, plan.build_decode_context(self.deployment))
        return build_approval_typed_data(self.deployment.chain_id, plan.wallet, intent, request.expires_at, request.id)

    def describe(self) -> str:
        request, text = self.request, self.request.subject.get("text")
        lines = describe_plan(self.plan, self.deployment) if text is None else [make_printable(text)]
        if self.database.wallet == PAPER_WALLET:
            lines[0] = f"PAPER, with no real funds: {lines[0]}"
        approver, seconds_left = (
            "the root" if request.needs == "root" else "a person",
            int(request.expires_at - time.time()),
        )
        lines += [
            f"It needs the approval of {approver}, and expires in {seconds_left} s: {make_printable(request.reason)}",
            make_printable(request.id),
        ]
        return "\n   ".join(lines)

    def grant_approval(self, proof: str) -> None:
        if not ApprovalStore(self.database).grant_request(self.request, proof, time.time()):
            raise FlyError("expired", "The request has expired or is already approved. Have it prepared again.")
        if action := "plan" in self.request.subject and self.plan.operator_action:
            print(f"Approved, once. Run the same `fly {action}` command again to complete it.")
            return
        print(f"Approved, once. Nothing is sent until the agent sends {make_printable(self.request.id)}")


def run(argv: list[str]) -> int:
    parser = create_parser("approve", "Review requests that need a person's or the root's approval.")
    parser.add_argument("id", nargs="?", help="the prepared_id to review, if several are pending")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--list", action="store_true", help="only list the pending requests")
    action.add_argument("--out", metavar="FILE", help="where to write a request for the root")
    action.add_argument("--signature", metavar="HEX_OR_FILE", help="the root's signature, from `fly policy approve`")
    options = parser.parse_args(argv)
    source = SettingsSource(os.environ, find_settings_file(options))
    pending = [each for each in list_pending_approvals(source) if options.id in (None, each.request.id)]
    if options.signature is not None:
        _apply_signature(pending, options.signature, source)
        return 0
    if options.id is not None and not pending:
        raise FlyError("unknown_prepared_id", "No pending request has this id; see `fly approve --list`.")
    print(
        "\n".join(f"{n}. {each.describe()}" for n, each in enumerate(pending, 1)) or "No request is pending.",
        flush=True,
    )
    if pending and not options.list:
        _review_approval(_select_approval(pending), options, source)
    return 0


def list_pending_approvals(source: SettingsSource) -> list[PendingApproval]:
    state_dir = resolve_state_dir(source)
    deployment, approvals = read_deployment(source), []
    directories = (state_dir, get_paper_state_dir(state_dir))
    for database in (each for directory in directories for each in list_databases(directory, deployment.chain_id)):
        try:
            for request in ApprovalStore(database).list_live(time.time()):
                if not request.granted and not Ledger(database).get_operation(request.id):
                    approvals.append(PendingApproval(request, database, deployment))
        except FlyError as error:  # one wallet's damaged ledger must not block another's
            log_warning(f"fly: {error.message}")
    return list(filter(_is_decodable, approvals))


def _is_decodable(pending: PendingApproval) -> bool:
    try:
        return "text" in pending.request.subject or bool(pending.build_typed_data())
    except DecodeError as error:
        log_warning(f"fly: A pending plan is omitted, because {error}. Is FLY_DEPLOYMENT the server's?")
        return False


def _select_approval(pending: list[PendingApproval]) -> PendingApproval:
    if len(pending) == 1:
        return pending[0]
    if not sys.stdin.isatty():
        raise create_argument_error("The id", "must select one of these requests")
    selected = {str(number): each for number, each in enumerate(pending, 1)}.get(prompts.read_answer("Which number?"))
    if selected is None:
        raise FlyError("declined", "Nothing was approved.")
    print(selected.describe(), flush=True)
    return selected


def _review_approval(pending: PendingApproval, options: Namespace, source: SettingsSource) -> None:
    if pending.request.needs == "root":
        _export_root_request(pending, options.out)
        if sys.stdin.isatty() and (
            pasted := prompts.read_answer("Paste the signature, or press Enter to supply it later:")
        ):
            _apply_signature([pending], pasted, source)
    elif not sys.stdin.isatty():
        raise FlyError("declined", "A person approves at a terminal, and this input is not one. Nothing was approved.")
    elif prompts.read_answer(f"Type {CONFIRMATION_WORD} to approve:").lower() == CONFIRMATION_WORD:
        pending.grant_approval(GRANTED_BY_USER)
    else:
        raise FlyError("declined", "Nothing was approved.")


def _export_root_request(pending: PendingApproval, path: str | None) -> None:
    text = RootRequest(pending.plan, pending.request.expires_at).to_text(pending.deployment.chain_id)
    path = path or os.path.join(
        pending.database.directory, f"request-{pending.build_typed_data().compute_digest()[:6].hex()}.txt"
    )
    files.write_new_file(path, text + "\n")
    try:
        print(_render_qr_code(text))
    except FlyError as error:
        print(f"No QR code is shown. {error.message}")
    except UnicodeError:
        print("No QR code is shown: this output cannot encode block characters.")
    print(f"The request is in {path}\nOn the root's machine: fly policy approve REQUEST --keystore FILE")
    print("Then here: fly approve --signature HEX_OR_FILE", flush=True)


def _render_qr_code(text: str) -> str:
    with require_extra("qr"):
        import segno

    try:
        segno.make_qr(text).terminal(buffer := io.StringIO(), compact=True)
    except segno.DataOverflowError:
        raise FlyError("too_large", "This request is too long for one; transfer the file instead.") from None
    lines = buffer.getvalue().splitlines()
    if not sys.stdout.isatty():
        return "\n".join(lines)
    if len(lines[0]) > shutil.get_terminal_size().columns:
        raise FlyError("too_wide", f"The QR code needs {len(lines[0])} columns; widen the terminal and try again.")
    return "\n".join(map(_CONTRAST.format, lines))


def _apply_signature(pending: list[PendingApproval], hex_or_path: str, source: SettingsSource) -> None:
    signature, root = files.read_signature(hex_or_path), source.get("FLY_ROOT_ADDRESS", parse_address, None)
    if root is None:
        raise create_setting_error(
            "FLY_ROOT_ADDRESS", "must be set here as it is for the server, to check the signature"
        )
    for each in pending:
        if each.request.needs == "root" and each.build_typed_data().recover_signer(signature) == root:
            print(each.describe())
            each.grant_approval(to_hex(signature))
            return
    message = (
        "This is not the root's signature of any pending request: "
        "the signer differs, or the request has expired or is already approved."
    )
    raise FlyError("bad_signature", message, verdict="reject")
