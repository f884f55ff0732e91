"""`fly init`: prompts for settings, creates a wallet and a settings file, and prints each client's configuration."""

import json
import os
import secrets
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from fly.cli import COMMANDS, keychain, prompts
from fly.cli.client_configs import build_client_configs, build_server_command, format_toml_string
from fly.cli.options import DEFAULT_SETTINGS_PATH, create_parser
from fly.cli.output import print_line, print_prose
from fly.core.errors import FlyError, create_argument_error
from fly.core.redact import log_warning
from fly.evm.hashing import to_checksum_address
from fly.notifications.webhook import identify_service
from fly.settings import load_settings, parsers, read_password
from fly.settings.paper import PAPER_NOTICE
from fly.settings.source import SETTING_NAMES, SettingsSource
from fly.settings.state_dir import get_default_state_dir
from fly.tools.results.policy import describe_worst_case
from fly.wallet import keystore
from fly.wallet.key import Key

# A client does not pass on the terminal's environment, so the file must name the same network and ledger.
_INHERITED_SETTINGS = ("FLY_DEPLOYMENT", "FLY_RPC_URL", "FLY_LOGS_RPC_URL", "FLY_DETAILS_URL", "FLY_STATE_DIR")


def run(argv: list[str]) -> int:
    parser = create_parser("init", COMMANDS["init"][1])
    parser.add_argument(
        "--password-file",
        metavar="FILE",
        help="the keystore's password; by default a random one, in the keychain if possible",
    )
    options = parser.parse_args(argv)
    file = _resolve_path(options.settings or DEFAULT_SETTINGS_PATH)
    if os.path.lexists(file):
        print_line(f"{file} exists and is not overwritten. Edit it, or move it to start over; a wallet is kept.")
    else:
        answers = _prompt_for_settings()
        if "FLY_ENABLE_WRITES" in answers:
            keystore_path = file.parent / "keystore.json"
            if not os.path.lexists(keystore_path):  # an existing wallet's ledger is searched for instead
                answers.setdefault("FLY_STATE_DIR", get_default_state_dir(str(file)))
            answers |= _set_up_wallet(keystore_path, options.password_file)
        elif "FLY_PAPER" in answers:
            answers.setdefault("FLY_STATE_DIR", get_default_state_dir(str(file)))
        _create_private_file(
            file, "".join(f"{name} = {format_toml_string(value)}\n" for name, value in answers.items())
        )
        print_line(f"\nWrote {file}.")
    _print_instructions(file)
    return 0


def _prompt_for_settings() -> dict[str, str]:
    answers = {name: os.environ[name] for name in _INHERITED_SETTINGS if os.environ.get(name)}
    if "FLY_STATE_DIR" in answers:
        answers["FLY_STATE_DIR"] = os.path.expanduser(answers["FLY_STATE_DIR"])
    if os.path.isfile(os.path.expanduser(answers.get("FLY_DEPLOYMENT", ""))):
        answers["FLY_DEPLOYMENT"] = str(_resolve_path(answers["FLY_DEPLOYMENT"]))
    deployment = load_settings(answers).deployment
    log_warning(f"Setting Fly up for {deployment.name}. Enter accepts the default in brackets.")
    default_node = "as in FLY_RPC_URL" if "FLY_RPC_URL" in answers else "the public one"
    _prompt_for_setting(answers, "FLY_RPC_URL", "The node's URL", default_node)
    if not _read_valid_answer(
        "Create a hot wallet with which the agent can trade? Without one it reads or paper trades. [y/N]",
        _parse_yes_no,
    ):
        _prompt_for_setting(answers, "FLY_WALLET", "An address to watch", "none")
        _prompt_for_paper(answers, deployment.stable.symbol)
        return answers
    answers |= {"FLY_ENABLE_WRITES": "on", "FLY_MAX_PER_TX": f"ETH=0.005,{deployment.stable.symbol}=10"}
    _prompt_for_setting(answers, "FLY_MAX_PER_TX", "Maximum spend per trade", answers["FLY_MAX_PER_TX"])
    _prompt_for_setting(answers, "FLY_MAX_PER_DAY", "Maximum spend per 24 hours", "ten times that")
    example = f"ETH=0.002,{deployment.stable.symbol}=4 (an omitted asset needs no approval)"
    _prompt_for_setting(
        answers,
        "FLY_CONFIRM_ABOVE",
        f"Require your approval above these amounts, such as {example}, or 0 for every send",
        "never",
    )
    _prompt_for_strategies(answers)  # last, since scripts pipe their answers in the order above
    return answers


def _prompt_for_paper(answers: dict[str, str], stable_symbol: str) -> None:
    prompt = "Paper trade, with a simulated wallet on live prices and no real funds? [y/N]"
    if not _read_valid_answer(prompt, _parse_yes_no):
        return
    answers |= {"FLY_PAPER": f"ETH=1,{stable_symbol}=1000", "FLY_MAX_PER_TX": f"ETH=0.1,{stable_symbol}=200"}
    _prompt_for_setting(answers, "FLY_PAPER", "Its starting balances", answers["FLY_PAPER"])
    _prompt_for_setting(answers, "FLY_MAX_PER_TX", "Maximum spend per trade", answers["FLY_MAX_PER_TX"])


def _prompt_for_strategies(answers: dict[str, str]) -> None:
    prompts.print_message(
        "Stop-losses and other strategies trade automatically, within these limits. While an exit such as a "
        "stop-loss is live, a background process keeps it running after the client closes; `fly stop` halts it."
    )
    if not _read_valid_answer("Allow stop-losses and other strategies? [y/N]", _parse_yes_no):
        return
    answers["FLY_ALLOW_STRATEGIES"] = "on"
    prompt = "A URL to notify when an exit sells or cannot sell (ntfy, Slack, Discord or Telegram)"
    _prompt_for_setting(answers, "FLY_NOTIFY_URL", prompt, "none")
    if not (url := load_settings(answers).notify_url):
        return
    notify_format = _select_notify_format(urlsplit(url).hostname or "")
    answers["FLY_NOTIFY_FORMAT"] = notify_format or "json"
    if not notify_format:
        _prompt_for_setting(answers, "FLY_NOTIFY_FORMAT", "Its format: text for ntfy, otherwise json", "json")


def _select_notify_format(host: str) -> str | None:
    return "text" if host.startswith("ntfy.") else "json" if identify_service(host) else None


def _prompt_for_setting(answers: dict[str, str], name: str, prompt: str, default: str) -> None:
    def store_answer(answer: str) -> None:
        if answer.lower() not in ("", default.lower()):
            load_settings(answers | {name: answer})
            answers[name] = answer

    _read_valid_answer(f"{prompt} [{default}]:", store_answer)


def _parse_yes_no(answer: str) -> bool:
    if answer.lower() not in ("y", "yes", "n", "no", ""):
        raise create_argument_error("The answer", "must be y or n")
    return answer.lower().startswith("y")


def _read_valid_answer[T](prompt: str, parse: Callable[[str], T]) -> T:
    """Prompts again only on a TTY: a pipe's next line belongs to the next prompt."""
    while True:
        line = prompts.read_line(prompt)
        if not line and sys.stdin.isatty():
            raise FlyError("declined", "The input ended before the last prompt, so nothing was written.")
        try:
            return parse(line.strip())
        except FlyError as error:
            if not sys.stdin.isatty():
                raise FlyError(error.code, f"{error.message} No file was written.") from None
            log_warning(error.message)


def _set_up_wallet(keystore_path: Path, password_file: str | None) -> dict[str, str]:
    """Creates the keystore if there is none, and returns the settings that unlock it."""
    password_path = _resolve_path(password_file or str(keystore_path.with_suffix(".password")))
    has_password_file = bool(password_file) or os.path.lexists(password_path)
    # A script must not write to the keychain or wait for its dialog.
    uses_keychain = not has_password_file and sys.stdin.isatty()
    command = None
    if os.path.lexists(keystore_path):
        if uses_keychain and (address := _read_keystore_address(keystore_path)):
            command = keychain.find_lookup_command(address)
        if not command:
            _read_password_file(password_path, f"must hold the password of {keystore_path}")
        log_warning(f"{keystore_path} exists, so that wallet is used.")
    else:
        secret = secrets.token_bytes(32)
        address = Key(secret).address
        password = _read_password_file(password_path) if has_password_file else secrets.token_hex(32)
        if not password:
            raise create_argument_error("--password-file", "has an empty first line")
        if uses_keychain and (command := keychain.store_password(address, password)):
            print_line("\nThe keystore's password is in the system's keychain.")
        if not command and not has_password_file:
            _create_private_file(password_path, password + "\n")
        _create_private_file(keystore_path, json.dumps(keystore.encrypt_key(secret, address, password)) + "\n")
    wallet_settings = {"FLY_KEYSTORE": str(keystore_path)}
    if command:
        wallet_settings["FLY_KEYSTORE_PASSWORD_COMMAND"] = shlex.join(command)
    else:
        wallet_settings["FLY_KEYSTORE_PASSWORD_FILE"] = str(password_path)
    if key := load_settings(wallet_settings).key:
        key.unlock()  # verifies the stored files before the user is told to fund the wallet
    return wallet_settings


def _read_keystore_address(path: Path) -> str | None:
    try:
        return Key.from_keystore(str(path), "").claimed_address
    except ValueError:
        return None


def _read_password_file(path: Path, problem: str | None = None) -> str:
    try:
        return read_password(str(path))
    except ValueError as error:
        raise create_argument_error("--password-file", problem or str(error)) from None


def _create_private_file(path: Path, text: str) -> None:
    """Creates `path` with mode 0600 and syncs it to disk. Never overwrites."""
    try:
        os.makedirs(path.parent, 0o700, exist_ok=True)
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise FlyError("not_written", f"{path} cannot be written: {error.strerror}.") from None


def _print_instructions(file: Path) -> None:
    settings = load_settings({}, str(file))  # as a client will start it
    if settings.is_paper:
        print_prose(f"\n{PAPER_NOTICE} `fly paper` shows the balances, and `fly paper reset` starts again.")
        if address := settings.source.values.get("FLY_WALLET"):
            print_line(f"The paper wallet is the default one. For the watched address, pass --wallet {address}.")
    elif settings.key:
        print_prose(
            f"\nThe hot wallet is {to_checksum_address(settings.key.address)}. Fund it with only what you can lose."
        )
        print_line("Back up the keystore and its password: nothing else can recover it.")
        _print_password_location(settings.source)
    read_only_reason = settings.why_no_writes
    print_prose(
        f"\nFly only reads: {read_only_reason}."
        if read_only_reason
        else f"\n{describe_worst_case(settings.effective_policy.policy, settings.deployment)}"
    )
    if settings.runs_strategies:
        print_prose('After a reboot, exits run again only once Fly starts; see "After a reboot" in docs/setup.md.')
    for client, (location, text) in build_client_configs(build_server_command(file)).items():
        print_line(f"\n{client}, in {location}:\n{text}")
    flag = "" if file == _resolve_path(DEFAULT_SETTINGS_PATH) else f' --settings "{file}"'
    print_line(
        f"\nMerge one of these with what its file already holds, and restart the client. Then run: fly doctor{flag}"
    )
    if overrides := [name for name in SETTING_NAMES if name in os.environ and name not in _INHERITED_SETTINGS]:
        log_warning(f"fly: This terminal sets {', '.join(overrides)}. The environment overrides the file.")


def _print_password_location(source: SettingsSource) -> None:
    if command := source.get("FLY_KEYSTORE_PASSWORD_COMMAND", parsers.parse_command, None):
        print_line(
            f"The password is in no file beside the keystore. To back it up, print it with: {shlex.join(command)}"
        )
    elif password_file := source.values.get("FLY_KEYSTORE_PASSWORD_FILE"):
        print_prose(
            f"The password is plain text in {password_file}. Whatever can read that file and the keystore, such as "
            "a coding agent or a backup, has the key. FLY_KEYSTORE_PASSWORD_COMMAND reads it from a password manager "
            "instead."
        )


def _resolve_path(path: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
