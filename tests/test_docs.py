"""The documentation agrees with the code."""

import json
import re
import subprocess
import sys

from fly.cli import COMMANDS
from fly.rules.policy import Policy
from fly.settings import load_settings
from fly.settings.source import SETTING_NAMES
from tests.support.chains import start_sandbox_chain
from tests.support.shared_data import ROOT

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def read_page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def read_table_rows(name, prefix):
    return [line.split("|")[1:-1] for line in read_page(name).splitlines() if line.startswith(f"| `{prefix}")]


def test_the_tools_page_has_every_tool_with_its_arguments(sandbox, servers, webhook):
    flags = {f"ALLOW_{name}": "on" for name in ("STRATEGIES", "DETAILS", "OTHER_RECIPIENT")}
    flags["NOTIFY_URL"] = webhook.url
    listed = {}
    for name, tool in (
        servers.start_server(sandbox, sandbox.create_funded_key(), SESSION=sandbox.owner, **flags).list_tools().items()
    ):
        schema = tool["inputSchema"]
        listed[name] = [
            argument + ("" if argument in schema.get("required", ()) else "?") for argument in schema["properties"]
        ]
    documented = {
        name.strip(" `"): re.findall("`(.+?)`", cell) for name, cell, _ in read_table_rows("docs/tools.md", "fly_")
    }
    assert documented == listed


def test_the_settings_page_has_every_setting_with_its_default():
    table = {
        name: row[1].strip()
        for row in read_table_rows("docs/settings.md", "FLY_")
        for name in re.findall("`(.+?)`", row[0])
    }
    assert table.keys() == set(SETTING_NAMES)
    literal_defaults = {name: value for name, value in table.items() if re.fullmatch("off|[0-9.]+", value)}
    assert len(literal_defaults) > 10
    ignored = {"deployment": None, "source": None}
    assert load_settings(literal_defaults)._replace(**ignored) == load_settings({})._replace(**ignored)
    assert load_settings({}).effective_policy.policy == Policy()


def test_no_page_names_a_setting_a_command_or_a_file_that_does_not_exist():
    for path in PAGES:
        text = path.read_text(encoding="utf-8")
        assert set(re.findall(r"\bFLY_[A-Z_]+[A-Z]\b", text)) <= {*SETTING_NAMES, "FLY_DRYRUN"}, path
        assert set(re.findall(r"`fly ([a-z]+)", text)) <= COMMANDS.keys(), path
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
            assert (path.parent / target).exists(), (path, target)
    assert all(f"docs/{path.name}" in read_page("README.md") for path in PAGES[1:])


def test_the_readme_settings_enable_writes(sandbox):
    settings = dict(re.findall(r"^(FLY_\w+)=(\S+)", read_page("README.md"), re.MULTILINE))
    assert load_settings(settings | {"FLY_PRIVATE_KEY": sandbox.create_funded_key()}).why_no_writes is None
    (config,) = re.findall(r"```json\n(.+?)```", read_page("README.md"), re.DOTALL)
    assert json.loads(config)["mcpServers"]["fly"]["args"][0] == "--settings"


def test_the_example_buys_once_however_often_it_runs(servers):
    with start_sandbox_chain() as chain:
        key = chain.create_funded_key()
        env = servers.build_environment(chain, key) | {"PYTHONPATH": str(ROOT)}
        command = [sys.executable, ROOT / "docs" / "examples" / "trade.py"]
        last_lines = [subprocess.check_output(command, env=env, text=True).splitlines()[-1] for _ in range(2)]
        assert last_lines[1] == f"{last_lines[0]}(sent earlier)"
        assert (last_lines[0][:5], chain.get_nonce(chain.get_address(key))) == ("ok 0x", 1)
