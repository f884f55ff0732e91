"""The Pons V2 calls that Fly signs, and what each one means."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from fly.amounts import ETH, Asset
from fly.evm.abi import Function
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.transaction import Step
from fly.rules.decoders.universal_router import compute_pool_id
from fly.rules.intent import NEW_TOKEN, DecodeContext, DecodeError, Intent, IntentKind, Launch

NAME = "pons-v2"
LINKS = ("twitter", "telegram", "discord", "website", "farcaster")
LAUNCH_PARAMS = "(string,string,string,string,(string,string,string,string,string),address,uint16,bool,bytes32,bytes32)"
BUY = Function("buy(uint256,uint256,address)", "uint256")
SELL = Function("sell(uint256,uint256,address)", "uint256")
SWEEP_CURVE = Function("sweepFees(uint256)")
SWEEP_POOL = Function("sweepPoolFees(bytes32,uint256,uint256)")
GRADUATE = Function("graduate(address)")
CREATE_POOL = Function("createGraduatedPool(address)", "uint256")
LAUNCH = Function(f"launchToken({LAUNCH_PARAMS},uint256,address)")
LAUNCH_AND_BUY = Function(f"launchAndBuy({LAUNCH_PARAMS},uint256,address,uint256,uint256,address,address[])")
CLAIM = Function("claim()")
CLAIM_PART = Function("claim(uint256)")
CLAIM_TOKEN = Function("claimToken(address)")


class LaunchParams(NamedTuple):
    name: str
    symbol: str
    logo: str
    description: str
    socials: tuple[str, ...]  # in the order of LINKS
    fee_recipient: str
    creator_tax_bps: int
    buyback: bool
    economics: bytes
    salt: bytes


def decode_published_texts(step: Step, functions: Iterable[Function]) -> dict[str, str]:
    if (function := _find_function(step, functions)) is None:
        return {}
    params = LaunchParams(*function.decode_arguments(step.data)[0])
    texts = {"name": params.name, "symbol": params.symbol, "logo": params.logo, "description": params.description}
    return texts | dict(zip(LINKS, params.socials, strict=True))


def decode_call(step: Step, context: DecodeContext) -> Intent | None:
    contracts = context.deployment.launchpads[NAME].contracts
    if step.to == contracts["fee_escrow"]:
        return decode_claim(NAME, step, context)
    launches = {token: launch for token, launch in context.launches.items() if launch.launchpad == NAME}
    launch = next((launch for launch in launches.values() if launch.curve == step.to), None)
    functions = {
        contracts["factory"]: (LAUNCH, GRADUATE, CREATE_POOL),
        contracts["forwarder"]: (LAUNCH_AND_BUY,),
        contracts["hook"]: (SWEEP_POOL,),
    }.get(step.to, (BUY, SELL, SWEEP_CURVE) if launch else ())
    if (function := _find_function(step, functions)) is None:
        return None
    arguments = function.decode_arguments(step.data)
    if launch and function in (BUY, SELL):
        return _decode_curve_trade(function is BUY, launch, context, *arguments)
    if function in (LAUNCH, LAUNCH_AND_BUY):
        return decode_launch(NAME, step, context, *arguments)
    if function is SWEEP_POOL:
        launch = next((each for each in launches.values() if compute_pool_id(each.pool) == arguments[0]), None)
    elif function is not SWEEP_CURVE:
        launch = launches.get(arguments[0])
    if launch is None:
        raise DecodeError("the call names a launch that the factory does not know")
    kind: IntentKind = "sweep" if function in (SWEEP_CURVE, SWEEP_POOL) else "graduate"
    return Intent(kind, context.wallet, token=launch.token, counterparties=(step.to,))


def decode_claim(launchpad: str, step: Step, context: DecodeContext) -> Intent | None:
    if (function := _find_function(step, (CLAIM, CLAIM_PART, CLAIM_TOKEN))) is None:
        return None
    arguments = function.decode_arguments(step.data)
    asset = context.get_spendable_asset(arguments[0]) if function is CLAIM_TOKEN else ETH
    return Intent("claim", context.wallet, asset_out=asset, counterparties=(step.to,), launchpad=launchpad)


def _find_function(step: Step, functions: Iterable[Function]) -> Function | None:
    return next((function for function in functions if function.selector == step.data[:4]), None)


def _decode_curve_trade(
    is_buy: bool, launch: Launch, context: DecodeContext, amount: int, min_out: int, recipient: str
) -> Intent:
    token = Asset(launch.token)
    asset_in, asset_out = (context.get_spendable_asset(launch.pair.address), token) if is_buy else (token, launch.pair)
    sellers = (launch.creator, launch.fee_recipient) if is_buy else ()
    return Intent(
        "buy" if is_buy else "sell",
        recipient,
        asset_in,
        amount,
        asset_out,
        min_out,
        spender=launch.curve,
        token=launch.token,
        pair=launch.pair.address,
        curve=launch.curve,
        counterparties=(launch.curve, asset_out.address, *sellers),
    )


def decode_launch(
    launchpad: str, step: Step, context: DecodeContext, fields: Any, config_id: int, pair: str, *first_buy: Any
) -> Intent:
    params = LaunchParams(*fields)
    amount, min_out, recipient, exempt = first_buy or (0, 0, context.wallet, ())
    if config_id != context.deployment.launchpads[launchpad].launch["config_id"] or not any(params.economics):
        raise DecodeError("a launch must pin the terms of the deployment's configuration")
    # The contracts take exactly their fee, so whatever is not the first buy is counted as that.
    fee = step.value - (amount if pair == ZERO_ADDRESS else 0)
    if fee < 0 or (first_buy and not amount):
        raise DecodeError("the launch's value does not cover its first buy")
    return Intent(
        "launch",
        recipient,
        context.get_spendable_asset(pair),
        amount,
        NEW_TOKEN,
        min_out,
        fee=fee,
        spender=step.to,
        pair=pair,
        beneficiaries=(params.fee_recipient, *exempt),
        counterparties=(step.to, pair),
        creator_tax_bps=params.creator_tax_bps,
        launchpad=launchpad,
    )
