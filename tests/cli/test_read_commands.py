import json
import subprocess
from importlib import import_module

import pytest

from fly.cli import COMMANDS, main
from fly.cli.tables import FOOTNOTE
from fly.sandbox.deploy import ETHER
from fly.tools.trade import prepare_launch

MALICIOUS_NAME = "\x1b[2J\x07飛\u202e$\\frac{$\r\nok"
TOOL_COMMANDS = [name for name, (target, _) in COMMANDS.items() if target.partition(".")[0] in ("read", "send")]


@pytest.fixture(scope="module")
def malicious_token(sandbox):
    key = sandbox.create_funded_key()
    token = sandbox.launch_token(key, name=MALICIOUS_NAME, description="\x1b]0;title\x07\x9b31m")
    sandbox.buy_token(key, token, ETHER // 10)
    return token


@pytest.mark.parametrize(
    "command", [*TOOL_COMMANDS, "chart", "history", "strategies", "strategies start", "init", "doctor"]
)
def test_help_needs_no_settings(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert capsys.readouterr().out.startswith(f"usage: fly {command}")


def test_options_come_from_the_schema(capsys):
    with pytest.raises(SystemExit):
        main(["launch", "--help"])
    usage, tool = capsys.readouterr().out, prepare_launch.tool
    assert "NAME SYMBOL" in usage
    assert all(f"--{name.replace('_', '-')} " in usage for name in tool.properties.keys() - set(tool.required))


def test_json_output_equals_the_tool_result(user, servers, sandbox, malicious_token):
    server = servers.start_with_environment(user.env)
    for command, tool, arguments in (
        (["terms"], "terms", {}),
        (["balances", "--extra-tokens", malicious_token], "balances", {"extra_tokens": [malicious_token]}),
        (
            ["quote", "sell", malicious_token, "5"],
            "quote_trade",
            {"token": malicious_token, "side": "sell", "amount": "5"},
        ),
        (["quote", "swap", "ETH", "USDG", "1"], "quote_swap", {"from_asset": "ETH", "to_asset": "USDG", "amount": "1"}),
    ):
        assert servers.run_json(user.env, *command) == server.call_tool_checked(tool, **arguments)


def test_info_terms_positions_and_fees_print_their_values(user, sandbox, token):
    sandbox.buy_token(user.key, token, ETHER // 100)
    for command, expected in (
        ("info", "worst case"),
        ("terms", "0.0005"),
        ("positions", token),
        ("report", "trade count"),
        ("fees", "credited"),
    ):
        assert expected in user.run_checked(command).lower()


@pytest.mark.parametrize("command", ["show", "inspect", "launches"])
def test_a_malicious_name_is_labelled_and_cannot_control_the_terminal(user, malicious_token, command):
    output = user.run_checked(command, *([] if command == "launches" else [malicious_token]))
    assert '"[2J飛$\\\\frac{$ ok"' in output and FOOTNOTE in output
    assert output.replace("\n", "").isprintable()


def test_an_ascii_terminal_gets_replacement_characters_and_lossless_json(user, malicious_token):
    assert '"[2J?$' in user.run_checked("show", malicious_token, PYTHONIOENCODING="ascii")
    assert (
        "飛"
        in json.loads(user.run_checked("show", malicious_token, "--json", PYTHONIOENCODING="ascii"))["creator_text"][
            "name"
        ]
    )
    assert "# up  o down" in user.run_checked("chart", malicious_token, PYTHONIOENCODING="ascii")


def test_a_closed_stdout_pipe_exits_cleanly(user, servers):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(servers.build_command("launches"), env=user.env, **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_an_invalid_argument_is_named_and_exits_with_2(user):
    completed = user.run_command("launches", "--limit", "many", "--json")
    assert (completed.returncode, completed.stderr) == (2, "fly: limit must be an integer.\n")
    assert json.loads(completed.stdout)["error"] == "invalid_argument"


def test_a_name_is_never_read_as_math_in_a_png(user, malicious_token, tmp_path):
    pytest.importorskip("matplotlib")
    completed = user.run_command("chart", malicious_token, "--png", tmp_path / "chart.png")
    assert completed.returncode == 0 and "Warning" not in completed.stderr, completed
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_every_command_names_a_function():
    assert len(TOOL_COMMANDS) == 19
    for target, _ in COMMANDS.values():
        module, _, function = target.partition(".")
        assert callable(getattr(import_module(f"fly.cli.commands.{module}"), function)), target
