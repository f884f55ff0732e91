"""One scripted market. It advances the chain's clock, so it needs a sandbox of its own."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from tests.golden.normalizer import Normalizer
from tests.support.proxy import Proxy, build_rpc_error
from tests.support.servers import SEND_INTERVAL_SECONDS
from tests.support.sessions import open_session
from tests.support.webhook import WebhookRecorder

ROOT = Path(__file__).parents[2]
ETHER, DOLLAR = 10**18, 10**6
TIMEOUT_SECONDS = 60
ALL_FEATURES = {f"ALLOW_{name}": 1 for name in ("LAUNCH", "DETAILS", "STRATEGIES", "OTHER_RECIPIENT")}
KEYS = {
    name: f"0x{index:02x}{'5a' * 31}"
    for index, name in enumerate(("wallet", "creator", "recipient", "owner", "session-key", "rejected-wallet"), 1)
}
EXIT_RULES = {
    "stop_loss_pct": 60,
    "trailing_pct": 70,
    "take_profit": ["50:25", "200"],
    "recover_stake_pct": 100,
    "max_hold": "2h",
    "on_creator_sell": True,
    "at_graduation": True,
}


class Scenario:
    """A client is a function from a tool's name, without `fly_`, and its arguments to the result or the error."""

    def __init__(self, chain, servers):
        self.chain, self.servers, self.normalizer = chain, servers, Normalizer()
        self.results, self.tool_lists = {}, {}
        self.addresses = {name: chain.get_address(key) for name, key in KEYS.items()}
        self.wallet = self.addresses["wallet"]
        for name, address in (chain.addresses | {f"token-{s}": a for s, a in chain.tokens.items()}).items():
            self.normalizer.add_label(address, name)
        for name, address in self.addresses.items():
            chain.contracts.fund_wallet(address, 100 * ETHER, 1000 * DOLLAR)
            self.normalizer.add_label(address, name, is_fixed=True)

    def run(self):
        self._run_read_only()
        self._run_trades()
        self._run_dry_run()
        self._run_rejected_send()
        self._run_session()
        with self._start_api() as client:
            self._run_unsigned_transactions(client)
            self._run_strategies(client)
        self._run_scheduler()
        self._run_watch()

    def query_ledger(self, sql, *parameters):
        (path,) = self.servers.state_directory.glob(f"*-{self.wallet}/ledger.sqlite")
        with closing(sqlite3.connect(path)) as connection:
            connection.row_factory = sqlite3.Row
            return [dict(row) for row in connection.execute(sql, parameters)]

    def _record(self, client, title, /, **arguments):
        """`title` is the tool's name, optionally followed by a colon and the case."""
        assert title not in self.results, title
        self.results[title] = client(title.partition(":")[0], **arguments)
        return self.results[title]

    def _skip_send_interval(self):
        self.servers.skip_send_interval()
        self.chain.advance_time(SEND_INTERVAL_SECONDS)

    def _send(self, client, case, plan, **arguments):
        assert "prepared_id" in plan, (case, plan)
        self._skip_send_interval()
        return self._record(client, f"send_prepared: {case}", prepared_id=plan["prepared_id"], **arguments)

    def _execute(self, client, kind, case, op_id=None, /, **arguments):
        plan = self._record(client, f"prepare_{kind}: {case}", **arguments)
        return plan, self._send(client, case, plan, **({"op_id": op_id} if op_id else {}))

    def _record_tool_list(self, name, server):
        instructions = server.initialize_response["result"]["instructions"]
        self.tool_lists[name] = {"instructions": instructions, **server.send_request("tools/list")["result"]}

    def _launch_token(self, symbol):
        token = self.chain.launch_token(KEYS["creator"], symbol=symbol, creator_tax_bps=100)
        self.normalizer.add_label(token, f"token-{symbol}")
        return token

    def _run_watch(self):
        with WebhookRecorder() as webhook:
            server = self.servers.start_server(self.chain, NOTIFY_URL=webhook.url)
            record = partial(self._record, server.call_tool)
            selection = {"events": ["launch", "trade"], "wallets": [self.addresses["creator"]]}
            cursor = record("watch: start", **selection, wait_s=0)["next_cursor"]
            self.chain.buy_token(KEYS["creator"], self._launch_token("SEEN"), ETHER // 100)
            record("watch: events", **selection, cursor=cursor)
            alert = record("set_alert: add", action="add", events=["graduation"])
            record("set_alert: remove", action="remove", id=alert["id"])
            server.shut_down()

    def _run_read_only(self):
        server, tokens = self.servers.start_server(self.chain), self.chain.tokens
        self._record_tool_list("read_only", server)
        record = partial(self._record, server.call_tool)
        page = record("list_launches: trending", sort="trending", limit=2)
        record("list_launches: trending, page 2", sort="trending", limit=2, cursor=page["next_cursor"])
        record("list_launches: new", limit=2)
        record("list_launches: graduating", sort="graduating", limit=2)
        record("list_launches: search", search="Sandbox Dollar")
        record("list_launches: screened", filters=["buyers>=2"], sort="volume", window="all", limit=2)
        record("market_stats", window="all")
        record("backtest", amount="0.01", window="all", entry_after="0s", delay="0s", filters=["creator_launches>=1"])
        record("info: read-only")
        record("terms")
        for case, symbol in {"curve": "PLANE", "pool": "MAY", "swept": "COCO", "imitation": "USDG"}.items():
            record(f"get_launch: {case}", token=tokens[symbol])
        for case, symbol in {"curve": "PLANE", "pool": "MAY"}.items():
            buy = {"token": tokens[symbol], "side": "buy"}
            record(f"inspect_launch: {case}", token=tokens[symbol])
            record(f"price_history: {case}", token=tokens[symbol], window="all")
            record(f"quote_trade: {case}", **buy, amount="0.01")
            record(f"prepare_trade: keyless, {case}", **buy, amount="0.01", wallet=self.wallet)
        record("quote_trade: another asset", token=tokens["MAY"], side="buy", amount="10", asset="USDG")
        for tool in ("quote_trade", "prepare_trade"):
            record(f"{tool}: curve, another asset", token=tokens["PLANE"], side="buy", amount="10", asset="USDG")
        record("quote_trade: fills the curve", token=tokens["RUN"], side="buy", amount="1")
        record("quote_swap", from_asset="ETH", to_asset="USDG", amount="0.01")
        record("prepare_trade: no wallet", token=tokens["LAMP"], side="buy", amount="10")
        record("prepare_launch: keyless", name="Keyless", symbol="KEY", wallet=self.wallet)
        record("get_launch: unknown token", token=self.addresses["recipient"])
        record("quote_trade: invalid amount", token=tokens["MAY"], side="buy", amount="-1")
        record("quote_trade: swept", token=tokens["COCO"], side="buy", amount="0.01")
        record("balances: no wallet")

    def _run_trades(self):
        server = self.servers.start_server(self.chain, KEYS["wallet"], **ALL_FEATURES, CONFIRM_ABOVE="ETH=0.03,USDG=50")
        record, execute = partial(self._record, server.call_tool), partial(self._execute, server.call_tool)
        self.token, pool_token = self._launch_token("CURVE"), self.chain.tokens["MAY"]
        buy = {"token": self.token, "side": "buy"}
        record("info: writes enabled")
        plan, sent = execute("trade", "curve buy", "golden-buy", **buy, amount="0.01")
        self._send(server.call_tool, "replay", plan, op_id="golden-buy")
        self._send(server.call_tool, "already used", plan)
        self._send(
            server.call_tool,
            "op_id conflict",
            server.call_tool_checked("prepare_trade", **buy, amount="0.02"),
            op_id="golden-buy",
        )
        record("send_prepared: unknown id", prepared_id="buy:unknown")
        record("get_operation: by hash", id=sent["tx_hash"])
        record("get_operation: unknown id", id="unknown")
        record("prepare_trade: reject", **buy, amount="0.06")
        execute("trade", "escalate", **buy, amount="0.04")
        execute("trade", "curve sell", token=self.token, side="sell", amount="50%")
        execute("trade", "another asset", token=pool_token, side="buy", amount="10", asset="USDG")
        execute("swap", "swap", from_asset="ETH", to_asset="USDG", amount="0.01")
        recipient = self.addresses["recipient"]
        execute("transfer", "transfer", "golden-transfer", asset="USDG", amount="1.5", recipient=recipient)
        texts = {"name": "Golden", "symbol": "GOLD", "description": "Caf\u00e9", "website": "https://example.com"}
        _, sent = execute("launch", "launch", "golden-launch", **texts, creator_tax_bps=200, first_buy="0.01")
        self.normalizer.add_label(sent["token"], "token-GOLD")
        record("claimable_fees")
        execute("claim", "claim", "golden-claim", asset="ETH")
        execute("graduation", "graduation", token=self.chain.tokens["COCO"])
        preview = record("prepare_details", token=sent["token"], description="New", twitter="@golden")
        record("save_details", prepared_id=preview["prepared_id"])
        record("get_launch: saved details", token=sent["token"])
        (ether_balance,) = (row for row in record("balances")["balances"] if row["asset"] == "ETH")
        ether_balance["amount"] = f"{float(ether_balance['amount']):.2f}<net of gas>"
        record("positions")
        record("wallet_report")
        record("get_operation: recent")
        server.kill()

    def _run_dry_run(self):
        server = self.servers.start_server(self.chain, KEYS["wallet"], DRY_RUN=1)
        self._execute(server.call_tool, "trade", "dry run", token=self.token, side="buy", amount="0.01")
        server.kill()

    def _run_rejected_send(self):
        with closing(Proxy(self.chain.env["FLY_RPC_URL"])) as proxy:
            proxy.faults["eth_sendRawTransaction"] = lambda *_: build_rpc_error(
                "insufficient funds for gas * price + value"
            )
            server = self.servers.start_server(self.chain, KEYS["rejected-wallet"], RPC_URL=proxy.url)
            self._execute(
                server.call_tool, "trade", "rejected by the node", token=self.token, side="buy", amount="0.01"
            )
            server.kill()

    def _run_session(self):
        session = open_session(self.chain, KEYS["owner"], self.addresses["session-key"])
        self.normalizer.add_label(session, "session")
        with WebhookRecorder() as webhook:
            settings = {"SESSION": session, "NOTIFY_URL": webhook.url, **ALL_FEATURES}
            self._record_tool_list(
                "all_features", listing := self.servers.start_server(self.chain, KEYS["session-key"], **settings)
            )
            listing.shut_down()
        server = self.servers.start_server(self.chain, KEYS["session-key"], SESSION=session, **ALL_FEATURES)
        self._execute(server.call_tool, "trade", "session", token=self.token, side="buy", amount="0.01")
        self._record(server.call_tool, "session_status")
        self._record(server.call_tool, "info: session")
        self._record(server.call_tool, "prepare_swap: session", from_asset="ETH", to_asset="USDG", amount="0.01")
        server.kill()

    @contextmanager
    def _start_api(self):
        clock_path = self.servers.build_command()[-1]
        command = [sys.executable, "-m", "tests.golden.api_process", clock_path]
        env = self.servers.build_environment(self.chain, KEYS["wallet"], **ALL_FEATURES)
        with subprocess.Popen(command, cwd=ROOT, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

            def call_method(method, /, **arguments):
                process.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
                process.stdin.flush()
                return json.loads(process.stdout.readline())

            yield call_method

    def _run_unsigned_transactions(self, client):
        record = partial(self._record, client)
        transactions = self.results["prepare_trade: keyless, curve"]["transactions"]
        record("check: sign", transactions=transactions)
        record("check: reject", transactions=[{"to": self.token, "data": "0x12345678"}])
        self._skip_send_interval()
        record("sign_and_send", transactions=transactions, op_id="golden-unsigned")
        record("sign_and_send: replay", transactions=transactions, op_id="golden-unsigned")
        record("sign_and_send: reject", transactions=[{"to": self.token, "data": "0x12345678"}])

    def _run_strategies(self, client):
        record, execute = partial(self._record, client), partial(self._execute, client)
        self.exit_token, self.dca_token = self._launch_token("EXIT"), self._launch_token("DCA")
        strategies = {
            "exit": {"token": self.token, "trailing_pct": 50, "take_profit": ["1:25", "900"]},
            "limit": {"token": self.token, "side": "buy", "amount": "0.01", "price": "0.000000000001", "expires": "7d"},
            "dca": {"token": self.dca_token, "amount": "0.001", "interval": "1h", "runs": 3},
            "rebalance": {"targets": ["ETH=99", "USDG=1"], "drift_pct": 50, "runs": 2},
        }
        self.strategy_ids = {}
        for kind, terms in strategies.items():
            _, started = execute("strategy", kind, f"golden-{kind}", kind=kind, **terms)
            strategy_id = self.strategy_ids[kind] = started["strategy_id"]
            record(f"stop_strategy: pause {kind}", id=strategy_id)
            execute("strategy", f"resume {kind}", kind=kind, resume=strategy_id)
            if kind == "exit":
                record("positions: with an exit")
        _, sent = execute(
            "trade", "attached exit", "golden-attached", token=self.exit_token, side="buy", amount="0.01", **EXIT_RULES
        )
        record("list_strategies: no scheduler")
        record("stop_strategy: cancel", id=sent["strategy_id"], action="cancel")
        record("stop_strategy: unknown id", id="unknown")
        record("prepare_strategy: missing argument", kind="dca", token=self.token)
        client("stop_strategy", id=self.strategy_ids["dca"])
        _, started = execute("strategy", "dca, second", "golden-request", kind="dca", **strategies["dca"])
        self.strategy_ids["dca"] = started["strategy_id"]

    def _run_scheduler(self):
        """The exit fills its first take-profit level, and the DCA order makes its first buy."""
        self.chain.buy_token(KEYS["recipient"], self.token, ETHER // 5)
        self._skip_send_interval()
        server = self.servers.start_server(self.chain, KEYS["wallet"], **ALL_FEATURES)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while len(self.query_ledger("SELECT id FROM strategies WHERE fills > 0 AND leg = ''")) < 2:
            assert time.monotonic() < deadline, server.call_tool("list_strategies")
            time.sleep(0.5)
            self._skip_send_interval()
        for kind in ("exit", "dca"):
            result = server.call_tool_checked("list_strategies", id=self.strategy_ids[kind])
            # Alerts beside `strategies` depend on how far the scheduler has got.
            self.results[f"list_strategies: filled {kind}"] = {"strategies": result["strategies"]}
        server.kill()
