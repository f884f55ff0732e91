"""What `fly withdraw` and `fly adopt` share: the terminal, the typed confirmation and the operator's wallet."""

import sys
from argparse import Namespace

from fly.app import App
from fly.chain import ChainClient
from fly.cli import prompts
from fly.cli.lookups import Lookups
from fly.cli.options import read_settings
from fly.cli.output import render_screen
from fly.cli.screens.screen import Layout
from fly.core.errors import FlyError
from fly.core.redact import log_warning
from fly.custody.operator_wallet import OperatorWallet
from fly.settings.paper import create_paper_refusal
from fly.settings.watcher import SettingsWatcher


def create_operator_app(command: str, options: Namespace) -> App:
    """A pipe could be a script or an agent, so without a TTY it refuses before it reads any setting."""
    if not sys.stdin.isatty():
        raise FlyError("declined", f"`fly {command}` needs a person at a terminal, and its input is not one.")
    settings = read_settings(options)
    if settings.is_paper:
        raise create_paper_refusal(command, "it has no real funds")
    wallet = OperatorWallet(SettingsWatcher(settings))
    wallet.signer.require_key()
    wallet.signer.require_effective_policy(settings)
    chain = ChainClient.connect(settings.deployment, settings.rpc_urls, settings.logs_rpc_urls, settings.state_dir)
    return App(chain, wallet)


def print_operator_screen(layout: Layout, lookups: Lookups) -> None:
    """On stderr with the prompt, so that stdout holds only the outcome."""
    log_warning(render_screen({}, layout, lookups, sys.stderr) + "\n")


def require_typed_word(word: str) -> None:
    if prompts.read_answer(f"Type {word} to approve:").lower() != word:
        raise FlyError("declined", f"The answer was not {word}, so nothing was done.")


def create_root_error() -> FlyError:
    steps = "run `fly approve`, then this same command again, within the hour"
    return FlyError("approval_required", f"FLY_POLICY is set, so the root must approve: {steps}.", verdict="escalate")
