import json
import shutil

import pytest
from eth_account import Account

from fly.evm.abi import to_hex
from tests.exits.harness import ExitHarness
from tests.support.chains import start_sandbox_chain
from tests.support.tty_command import run_at_terminal

_ROOT_PASSWORD = "the-throwaway-root-password"


class OperatorHarness(ExitHarness):
    def __init__(self, chain, servers, proxy, webhook, directory):
        super().__init__(chain, servers, proxy, webhook, directory)
        self.recipient = Account.create().address
        self._root = Account.create()

    def run_at_terminal(self, *arguments, answer=None, on_prompt=None, **settings):
        env = self.build_environment(**settings)
        return run_at_terminal(self.servers, env, *arguments, answer=answer, on_prompt=on_prompt)

    def withdraw_funds(self, asset, amount, **options):
        """The JSON result, with the exit code and what was shown on stderr."""
        completed = self.run_at_terminal("withdraw", asset, amount, self.recipient, "--json", **options)
        return json.loads(completed.stdout) | {"exit_code": completed.returncode, "shown": completed.stderr}

    def delete_ledger(self):
        self.server.kill()
        shutil.rmtree(self.servers.state_directory)

    def sign_envelope(self):
        """Returns the settings that pin it."""
        directory = self.directory
        (directory / "root.json").write_text(json.dumps(self._root.encrypt(_ROOT_PASSWORD, "pbkdf2", 2)))
        (directory / "password").write_text(_ROOT_PASSWORD)
        terms = ("--hot", self.signer, "--expires", "7d", "--max-per-tx", "ETH=0.05")
        self._run_as_root("sign", *terms, "--out", directory / "policy.json")
        return {"POLICY": directory / "policy.json", "ROOT_ADDRESS": self._root.address, "MAX_PER_TX": None}

    def approve_as_root(self, settings):
        """Approves the one pending request, and returns what the root was shown."""
        path, env = self.directory / f"{to_hex(Account.create().key[:4])}.txt", self.build_environment(**settings)
        assert self.servers.run_command(env, "approve", "--out", path).returncode == 0
        signed = self._run_as_root("approve", path)
        assert self.servers.run_command(env, "approve", "--signature", signed.stdout.strip()).returncode == 0
        return signed.stderr

    def _run_as_root(self, *arguments):
        keystore = ("--keystore", self.directory / "root.json")
        keystore += ("--password-file", self.directory / "password")
        env = self.servers.build_environment(self.chain)
        completed = self.servers.run_command(env, "policy", *arguments, *keystore, stdin_text="sign\n")
        assert completed.returncode == 0, completed
        return completed


@pytest.fixture(scope="package")
def isolated_sandbox():
    """The exit harness advances the chain's clock."""
    with start_sandbox_chain() as chain:
        yield chain


@pytest.fixture
def harness(isolated_sandbox, servers, proxy_factory, webhook, tmp_path):
    return OperatorHarness(isolated_sandbox, servers, proxy_factory(isolated_sandbox), webhook, tmp_path)
