import pytest


class CliUser:
    """Runs `fly` commands with a dedicated funded key."""

    def __init__(self, servers, chain):
        self.servers, self.key = servers, chain.create_funded_key()
        self.address = chain.get_address(self.key)
        self.env = servers.build_environment(chain, self.key) | {"PYTHONIOENCODING": "utf-8"}

    def run_command(self, *arguments, stdin_text="", **variables):
        self.servers.skip_send_interval()
        return self.servers.run_command(self.env | variables, *arguments, stdin_text=stdin_text)

    def run_checked(self, *arguments, **options):
        completed = self.run_command(*arguments, **options)
        assert completed.returncode == 0, completed
        return completed.stdout


@pytest.fixture
def user(servers, sandbox):
    return CliUser(servers, sandbox)


@pytest.fixture
def token(sandbox):
    return sandbox.launch_token(sandbox.create_funded_key())
