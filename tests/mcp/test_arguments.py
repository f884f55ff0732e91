import pytest

from fly.core.errors import FlyError
from fly.mcp.tool import Tool
from fly.mcp.validation import validate_arguments
from tests.mcp.fake_server import ECHO, SECRET
from tests.mcp.harness import parse_tool_result

ARGUMENT_HINT = "echo takes text, side, count, flag, tokens."


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (None, {}),
        ({"wait_for_previous": True}, {}),
        ({"text": None, "side": "", "count": "null", "tokens": ""}, {}),
        ({"count": "100", "flag": "false"}, {"count": 100}),
        ({"count": 1, "flag": "true"}, {"count": 1, "flag": True}),
        ({"flag": False, "tokens": [], "count": 0, "text": " "}, {}),
        ({"flag": [], "tokens": "[]", "count": "0", "text": "0"}, {"text": "0"}),
        ({"tokens": '["abcd","b"]'}, {"tokens": ["abcd", "b"]}),
        ({"text": "🪰" * 200, "side": "buy"}, {"text": "🪰" * 200, "side": "buy"}),
    ],
)
def test_the_argument_encodings_of_real_clients_are_accepted(arguments, expected):
    assert repr(validate_arguments(ECHO, arguments)) == repr(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "arguments must be an object."),
        (
            {"text": 0.1},
            'text must be a string in quotes, like "0.05" or "5s": a JSON number has no unit and may be rounded.',
        ),
        ({"text": True}, "text must be a string."),
        ({"text": "x" * 201}, "text must be at most 200 characters long."),
        ({"text": "\ud800"}, "text must be valid Unicode."),
        ({"side": "BUY"}, "side must be one of: buy, sell."),
        ({"count": -1}, "count must be at least 1."),
        ({"count": "101"}, "count must be at most 100."),
        *(
            ({"count": invalid}, "count must be an integer.")
            for invalid in (True, False, 1.0, "1\n", "+1", "1_0", "٣", "9" * 5000)
        ),
        *(({"flag": invalid}, "flag must be true or false.") for invalid in (0, 1, "False", "yes")),
        *(({"tokens": invalid}, "tokens must be an array of strings.") for invalid in ("a", '"a"', "[" * 5000, {})),
        ({"tokens": ["a", "b", "c"]}, "tokens must have at most 2 items."),
        ({"tokens": ["a", "abcde"]}, "tokens[1] must be at most 4 characters long."),
        ({"tokens": [None]}, "tokens[0] must be a string."),
        ({"wait_for_previous": "soon"}, "wait_for_previous must be true or false."),
        ({"Token": None}, f"Token is not an argument. Did you mean tokens? {ARGUMENT_HINT}"),
        ({"zzz": 1}, f"zzz is not an argument. {ARGUMENT_HINT}"),
        *(
            ({invalid: 1}, f"An argument has an unknown name. {ARGUMENT_HINT}")
            for invalid in ("send it all", "x" * 33, "a\n")
        ),
    ],
)
def test_a_refusal_names_the_field_and_never_the_value(arguments, message):
    with pytest.raises(FlyError) as raised:
        validate_arguments(ECHO, arguments)
    assert (raised.value.code, raised.value.message) == ("invalid_argument", message)


def test_only_an_optional_argument_can_be_unset_by_a_string():
    tool = Tool("launch", "", {"name": {"type": "string"}}, ("name",))
    assert validate_arguments(tool, {"name": "null"}) == {"name": "null"}
    for arguments in ({}, {"name": None}):
        with pytest.raises(FlyError, match="name is required"):
            validate_arguments(tool, arguments)


def test_an_argument_that_holds_a_secret_is_refused(server_factory):
    reply = server_factory().send_tool_call("echo", text=f"my {SECRET.upper()}!")
    assert reply["result"]["isError"]
    assert parse_tool_result(reply)["message"].startswith("text contains one of this server's secrets")
