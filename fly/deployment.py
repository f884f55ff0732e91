"""A deployment: the data file that names a chain, its launchpads, their contracts and the listed assets."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from fly.amounts import ETH, MAX_DECIMALS, Asset
from fly.core import files
from fly.core.errors import ParseError
from fly.evm.hashing import ZERO_ADDRESS, is_address

_CHAIN_CONTRACTS = "weth pool_manager v4_quoter state_view router permit2 v3_quoter multicall"
# By launchpad: the contracts that need a code hash, and those for which it is optional.
_LAUNCHPAD_CONTRACTS = {"pons-v2": ("factory forwarder hook fee_escrow", "locker"), "pons-v3": ("", "factory hook")}
# In order of precedence: where two launchpads claim a token, it belongs to the earlier one.
LAUNCHPADS = tuple(_LAUNCHPAD_CONTRACTS)
_ENTRY_KEYS = {"address", "code_hash", "symbol", "decimals", "version", "assets", "fee", "tick_spacing"}
_BUNDLED_DIRECTORY = os.path.join(os.path.dirname(__file__), "deployments")


class _LaunchpadsError(Exception):
    """The message is a clause about the `launchpads` section."""


class Pool(NamedTuple):
    """A Uniswap pool. ETH is the zero address here even in v3, where the pool holds WETH."""

    version: int
    asset0: str
    asset1: str
    fee: int
    tick_spacing: int = 0
    hooks: str = ZERO_ADDRESS
    address: str = ZERO_ADDRESS  # v3 only

    @classmethod
    def from_key(cls, token: str, pair: str, fee: int, tick_spacing: int, hook: str) -> Pool:
        """A launch's v4 pool."""
        return cls(4, min(token, pair), max(token, pair), fee, tick_spacing, hook)

    def get_other_asset(self, asset: str) -> str:
        return self.asset1 if asset == self.asset0 else self.asset0


class LaunchpadConfig(NamedTuple):
    start_block: int
    contracts: Mapping[str, str]  # name to address
    launch: Mapping[str, int]  # the parameters of new launches


class Deployment(NamedTuple):
    name: str
    launchpads: Mapping[str, LaunchpadConfig]  # in the order of LAUNCHPADS
    chain_id: int
    rpc_url: str
    explorer_url: str
    block_time_ms: int
    requests_per_second: float  # 0 where the node has no limit
    contracts: Mapping[str, str]  # the chain's own, name to address
    code_hashes: Mapping[str, str]  # address to hash
    assets: Mapping[str, Asset]  # by address
    stable: Asset
    pools: tuple[Pool, ...]

    @property
    def default_launchpad(self) -> str:
        return next(iter(self.launchpads))

    @property
    def start_block(self) -> int:
        return min(config.start_block for config in self.launchpads.values())

    @property
    def launchpads_by_hook(self) -> dict[str, str]:
        return {config.contracts["hook"]: name for name, config in self.launchpads.items()}

    def list_contracts(self) -> dict[str, str]:
        """By name. Those of a launchpad other than the default have its name as a prefix, as in `pons-v3.hook`."""
        return {
            name if launchpad == self.default_launchpad else f"{launchpad}.{name}": address
            for launchpad, config in self.launchpads.items()
            for name, address in config.contracts.items()
        } | dict(self.contracts)

    def is_contract(self, address: str) -> bool:
        """Whether the deployment names `address` as a contract, an asset or a pool."""
        is_pool = any(address == pool.address for pool in self.pools)
        return is_pool or address in self.assets or address in self.list_contracts().values()

    def find_listed_asset(self, name: str) -> Asset | None:
        """The listed asset with this symbol or address."""
        name = name.strip().lower()
        return self.assets.get(name) or next((a for a in self.assets.values() if a.symbol.lower() == name), None)

    def get_asset(self, address: str) -> Asset:
        return self.assets.get(address) or Asset(address)


def load_deployment(name: str) -> Deployment:
    """`name` is a bundled deployment or the path of a file. Raises ParseError."""
    bundled_path = os.path.join(_BUNDLED_DIRECTORY, f"{name.lower()}.json")
    path = bundled_path if name.isalnum() and os.path.exists(bundled_path) else name
    try:
        data = files.parse_json(files.read_text_file(path))
        _check_entry_keys(data)
        return _parse_deployment(data)
    except files.FileAccessError:
        raise ParseError("must be robinhood or the path of a readable deployment file") from None
    except files.FileTooLargeError:
        raise ParseError("names a file that is not JSON of at most 1 MB") from None
    except files.JsonSyntaxError as error:
        raise ParseError(f"names a file that is not JSON of at most 1 MB (line {error.line})") from None
    except (files.FileEncodingError, files.DuplicateKeyError) as error:
        raise ParseError(f"names a file that {error}") from None
    except _LaunchpadsError as error:
        raise ParseError(f"names a file in which {error}") from None
    except KeyError as error:
        raise ParseError(f"names a file in which {error} is missing or malformed") from None
    except ParseError, TypeError, AttributeError, RecursionError:
        raise ParseError("names a file that does not have the shape of a deployment") from None


def _check_entry_keys(value: Any) -> None:
    """A misspelt key would silently drop a pinned code hash."""
    if isinstance(value, dict):
        if "address" in value and not value.keys() <= _ENTRY_KEYS:
            raise KeyError("a key beside an address")
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            if isinstance(item, (dict, list)):
                _check_entry_keys(item)


def _parse_deployment(data: dict[str, Any]) -> Deployment:
    if is_flat := "launchpads" not in data:
        data = _nest_launchpad(data)
    elif data.keys() & {"launchpad", "launch", "start_block"}:
        raise _LaunchpadsError("launchpads replaces launchpad, launch and start_block at the top level")
    sections = data["launchpads"]
    if not isinstance(sections, dict) or not sections or not sections.keys() <= {*LAUNCHPADS}:
        raise _LaunchpadsError(f"launchpads must be an object with one or more of the keys {', '.join(LAUNCHPADS)}")
    contracts, code_hashes = _parse_contracts(data["contracts"], _CHAIN_CONTRACTS)
    launchpads = {}
    for name in filter(sections.__contains__, LAUNCHPADS):
        try:
            launchpads[name], pinned = _parse_launchpad(name, sections[name])
        except (KeyError, TypeError, AttributeError) as error:
            if is_flat:
                raise
            subject = f"{error} of " if isinstance(error, KeyError) else ""
            raise _LaunchpadsError(f"{subject}launchpads.{name} is missing or malformed") from None
        code_hashes |= pinned
    for key in ("factory", "hook"):
        if len({each.contracts[key] for each in launchpads.values()}) < len(launchpads):
            raise _LaunchpadsError(f"two launchpads have the same {key}")
    assets = [
        Asset(_parse_address(entry), _parse_integer(entry, "decimals", MAX_DECIMALS), _parse_symbol(entry))
        for entry in data["assets"]
    ]
    by_symbol = {asset.symbol.upper(): asset for asset in assets}
    by_address = {asset.address: asset for asset in assets}
    if ETH not in assets or not len(assets) == len(by_symbol) == len(by_address):
        raise KeyError("assets")
    code_hashes |= {_parse_address(entry): _parse_code_hash(entry) for entry in data["assets"] if "code_hash" in entry}
    if not isinstance(data["name"], str):
        raise KeyError("name")
    if data["stable"].upper() not in by_symbol:
        raise KeyError("stable")
    rate = data.get("requests_per_second", 0)
    if type(rate) not in (int, float) or not 0 <= rate < 10**6:
        raise KeyError("requests_per_second")
    return Deployment(
        name=data["name"],
        launchpads=launchpads,
        chain_id=_parse_integer(data, "chain_id"),
        rpc_url=data["rpc_url"].strip(),
        explorer_url=data.get("explorer_url", "").rstrip("/"),
        block_time_ms=_parse_integer(data, "block_time_ms") or 1,
        requests_per_second=rate,
        contracts=contracts,
        code_hashes=code_hashes,
        assets=by_address,
        stable=by_symbol[data["stable"].upper()],
        pools=tuple(_parse_pool(entry, by_symbol) for entry in data["pools"]),
    )


def _parse_launchpad(name: str, section: dict[str, Any]) -> tuple[LaunchpadConfig, dict[str, str]]:
    """With its code hashes by address."""
    addresses, code_hashes = _parse_contracts(section["contracts"], *_LAUNCHPAD_CONTRACTS[name])
    launch = {key: _parse_integer(section["launch"], key) for key in ("config_id", "pool_fee", "tick_spacing")}
    return LaunchpadConfig(_parse_integer(section, "start_block"), addresses, launch), code_hashes


def _nest_launchpad(data: dict[str, Any]) -> dict[str, Any]:
    """A file with one launchpad may have that launchpad's keys and contracts at its top level."""
    if data["launchpad"] not in LAUNCHPADS:
        raise KeyError("launchpad")
    contracts = dict(data["contracts"])
    own = {name: contracts.pop(name) for name in " ".join(_LAUNCHPAD_CONTRACTS[data["launchpad"]]).split()}
    section = {"start_block": data["start_block"], "launch": data["launch"], "contracts": own}
    return data | {"contracts": contracts, "launchpads": {data["launchpad"]: section}}


def _parse_contracts(entries: dict[str, Any], pinned: str, unpinned: str = "") -> tuple[dict[str, str], dict[str, str]]:
    """Addresses by name, and code hashes by address. Every named contract is required; `unpinned` need no hash."""
    entries = {name: entries[name] for name in f"{pinned} {unpinned}".split()} | entries
    addresses = {name: _parse_address(entry) for name, entry in entries.items()}
    # The locker is only reported on, so its hash is never checked.
    hashed = (name for name in entries if name not in unpinned.split() or "code_hash" in entries[name])
    return addresses, {addresses[name]: _parse_code_hash(entries[name]) for name in hashed if name != "locker"}


def _parse_pool(entry: dict[str, Any], assets: Mapping[str, Asset]) -> Pool:
    symbols = [symbol.upper() for symbol in entry["assets"]]
    if not len(symbols) == len(assets.keys() & symbols) == 2 or entry["version"] not in (3, 4):
        raise KeyError("pools")
    first, second = sorted(assets[symbol].address for symbol in symbols)
    if entry["version"] == 3:
        return Pool(3, first, second, _parse_integer(entry, "fee", 999_999), address=_parse_address(entry))
    return Pool(4, first, second, _parse_integer(entry, "fee", 999_999), _parse_integer(entry, "tick_spacing", 32_767))


def _parse_integer(entry: dict[str, Any], key: str, maximum: int = 2**53) -> int:
    value = entry[key]
    if type(value) is not int or not 0 <= value <= maximum:
        raise KeyError(key)
    return value


def _parse_address(entry: dict[str, str]) -> str:
    if not is_address(entry["address"]):
        raise KeyError("address")
    return entry["address"].lower()


def _parse_symbol(entry: dict[str, str]) -> str:
    if not re.fullmatch(r"[A-Za-z0-9.]{1,16}", entry["symbol"]):
        raise KeyError("symbol")
    return entry["symbol"]


def _parse_code_hash(entry: dict[str, str]) -> str:
    if not re.fullmatch(r"0x[0-9a-fA-F]{64}", entry["code_hash"]):
        raise KeyError("code_hash")
    return entry["code_hash"].lower()
