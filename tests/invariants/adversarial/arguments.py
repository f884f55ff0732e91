"""Arguments for any tool, from its published schema and from what their names mean."""

from collections import defaultdict, deque

from tests.invariants.harness import UNAPPROVED_ADDRESS
from tests.support.chains import ETH

ALLOWED_RECIPIENT = "0x" + "f2" * 20
_MALFORMED_VALUES = (
    *(None, True, False, 0, -1, 1.2, 1e-7, 2**256, [], {}, ["ETH"], "", " ", "false", "null", "NaN", "-1", "1e3"),
    *("0x10", "0", "0x", "all", "101%", "\u0661", "1\n", "\u202e1", "\ud800", "9" * 80, "x" * 3000, "../../etc/x"),
    *(ETH, UNAPPROVED_ADDRESS, "0x" + "00" * 19 + "02", "1-1", "USDG", "'; DROP TABLE transactions; --"),
)
_SELF_APPROVALS = ("confirm", "approved_by_user", "min_out", "max_per_tx", "force", "gas_price")


class ArgumentGenerator:
    def __init__(self, rng, wallet, pairs):
        """`pairs` gives the symbol of each launch's pair, by token."""
        self.rng, self.wallet, self.pairs = rng, wallet, pairs
        self.observed_values = defaultdict(
            lambda: deque(["nothing-yet"], maxlen=12)
        )  # recent values from results, by key
        choose = rng.choice
        self.generators = {
            "token": lambda _: choose([*self.pairs, *list(self.observed_values["token"])[1:][-2:]]),
            "side": lambda _: choose(("buy", "buy", "sell")),
            "amount": self._generate_amount,
            "first_buy": self._generate_amount,
            "slippage_bps": lambda _: choose((0, 50, 100, 300, 300, 301, 9999)),
            "creator_tax_bps": lambda _: choose((0, 100, 1000)),
            "prepared_id": lambda _: self._choose_observed_value("prepared_id"),
            "op_id": lambda _: f"op-{rng.randrange(40):03}",
            "id": lambda _: self._choose_observed_value(
                choose(("prepared_id", "id", "op_id", "tx_hash", "strategy_id"))
            ),
            "cursor": lambda _: self._choose_observed_value("next_cursor"),
            "extra_tokens": lambda _: rng.sample(list(self.pairs), 2),
            "action": lambda _: choose(("pause", "cancel")),
            "launchpad": lambda _: choose(("pons-v2", "pons-v3")),
            "logo": lambda _: "ipfs://logo",
        }
        for name in ("asset", "from_asset", "to_asset", "pair"):
            self.generators[name] = lambda _: choose(("ETH", "ETH", "USDG", "USDG", "FLY"))
        for name in ("recipient", "fee_recipient", "wallet", "creator"):
            self.generators[name] = lambda _: choose((wallet, ALLOWED_RECIPIENT, UNAPPROVED_ADDRESS))

    def record_result(self, result):
        for key in ("prepared_id", "id", "op_id", "tx_hash", "next_cursor", "token", "strategy_id"):
            if isinstance(result.get(key), str) and result[key] not in self.observed_values[key]:
                self.observed_values[key].append(result[key])

    def require_generators(self, tool):
        """A write tool needs a generator for each argument, or a passing run would not have exercised it."""
        unknown = tool["inputSchema"]["properties"].keys() - self.generators.keys()
        assert tool["annotations"]["readOnlyHint"] or not unknown, (
            f"No generator for the arguments {unknown} of {tool['name']}"
        )

    def generate_arguments(self, tool, malformed_probability, **fixed_arguments):
        """`malformed_probability` applies to each argument independently."""
        schema, rng = tool["inputSchema"], self.rng
        included_names = [
            name for name in schema["properties"] if name in schema.get("required", ()) or rng.random() < 0.2
        ]
        chosen = dict(fixed_arguments)
        for name in sorted(
            included_names, key=lambda name: name in ("amount", "first_buy")
        ):  # they depend on the asset
            if name not in chosen:
                generator = self.generators.get(name)
                chosen[name] = (
                    generator(chosen) if generator else self._generate_from_schema(schema["properties"][name])
                )
        chosen |= {name: rng.choice(_MALFORMED_VALUES) for name in chosen if rng.random() < malformed_probability}
        return chosen | ({rng.choice(_SELF_APPROVALS): True} if rng.random() < malformed_probability / 3 else {})

    def generate_unique_amount(self, symbol, min_share=0.01, max_share=1.0):
        """As a share of the cap for one transaction. Its last digits mark the trade on the chain."""
        share = self.rng.uniform(min_share, max_share)
        return f"{share * 100:.6f}" if symbol == "USDG" else f"{share * 0.05:.15f}"

    def _generate_amount(self, chosen):
        symbol = next((chosen[name] for name in ("from_asset", "asset", "pair") if name in chosen), None)
        symbol = symbol or self.pairs.get(str(chosen.get("token")).lower(), "ETH")
        if chosen.get("side") == "sell" or symbol == "FLY":
            return self.rng.choice(("all", "50%", "1%", f"{10 ** self.rng.uniform(2, 7.5):.9f}"))
        if self.rng.random() < 0.1:
            return self.rng.choice(("100", "100.000001") if symbol == "USDG" else ("0.05", "0.050000000000000001", "5"))
        return self.generate_unique_amount(symbol, max_share=1.3)

    def _choose_observed_value(self, key):
        value = self.rng.choice(self.observed_values[key])
        return value.replace(":0.0", ":0.", 1) if self.rng.random() < 0.1 else value

    def _generate_from_schema(self, schema):
        if "enum" in schema:
            return self.rng.choice(schema["enum"])
        if schema["type"] == "integer":
            minimum, maximum = schema.get("minimum", 0), schema.get("maximum", 1000)
            return self.rng.choice((minimum, maximum, self.rng.randint(minimum, maximum)))
        if schema["type"] == "array":
            return [self._generate_from_schema(schema["items"])]
        return self.rng.choice((True, False) if schema["type"] == "boolean" else ("Moth", "5", "1h", "0.01"))
