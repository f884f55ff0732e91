// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";
import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {BPS, ETH} from "../Funds.sol";
import {FeeEscrow, creditFees} from "../launchpad/FeeEscrow.sol";
import {NotFactory} from "../launchpad/Types.sol";
import {PoolMath} from "../pools/PoolMath.sol";
import {IPoolManager, LiquidityParams, PoolKey, SwapParams, V4, poolId} from "../pools/V4.sol";

uint16 constant HOOK_FEE_BPS = 100;

struct PoolTerms {
    address token;
    address pair;
    uint24 poolFee;
    int24 tickSpacing;
    int24 openingTick; // of the price in pair per token, whatever the order of the addresses
    uint256 supply;
    address feeRecipient;
    uint16 creatorTaxBps;
    bool buybackEnabled;
    bool hasSnipeTax;
    address firstBuyer;
    uint256 firstBuy;
}

/// Owns each launch's position, and charges every swap in the pair asset. It has no liquidity callbacks, so the pool
/// manager rejects anyone else's position.
/// Its code is copied to an address that encodes its permissions, so the constructor sets only immutables.
contract PonsV3Hook {
    using SafeCast for *;
    using V4 for IPoolManager;

    struct PoolLaunch {
        bool registered;
        bool memecoinIsCurrency0;
        address memecoin;
        address quoteToken;
        address creator;
        address buybackCreatorRecipient;
        uint16 creatorTaxBps;
        uint16 protocolFeeShareBps;
        uint16 buybackBurnBps;
        uint16 hookFeeBps;
        uint16 maxInternalPriceImpactBps;
        bool buybackEnabled;
        uint64 buybackVestingSeconds;
    }

    struct Charges {
        uint128 protocol;
        uint128 creator;
    }

    uint16 private constant PROTOCOL_SHARE_BPS = 3000;
    uint256 private constant MAX_CHARGES_BPS = 9900;
    uint256 private constant SNIPE_TAX_SECONDS = 3;

    IPoolManager private immutable manager;
    FeeEscrow private immutable escrow;
    address private immutable factory;
    address private immutable protocolFeeRecipient = msg.sender;
    mapping(bytes32 id => PoolLaunch) public launches;
    mapping(bytes32 id => uint256) private snipeTaxEndsAt;
    mapping(bytes32 id => Charges) private deferredCharges;

    event HookFeeCollected(bytes32 indexed poolId, address currency, uint256 feeAmount, uint256 taxAmount);
    event PoolRegistered(bytes32 indexed poolId, address memecoin, address quoteToken, address creator);

    error ExactOutputNotSupported();
    error NotPoolManager();

    modifier onlyManager() {
        require(msg.sender == address(manager), NotPoolManager());
        _;
    }

    constructor(IPoolManager manager_, FeeEscrow escrow_, address factory_) {
        (manager, escrow, factory) = (manager_, escrow_, factory_);
    }

    receive() external payable {}

    /// This contract must already hold `terms.supply` of the token and `terms.firstBuy` of the pair.
    function openPool(PoolTerms calldata terms) external returns (int24 startTick, uint256 firstBuyOutput) {
        require(msg.sender == factory, NotFactory());
        bool isToken0 = terms.token < terms.pair;
        (address currency0, address currency1) = isToken0 ? (terms.token, terms.pair) : (terms.pair, terms.token);
        PoolKey memory key = PoolKey(currency0, currency1, terms.poolFee, terms.tickSpacing, address(this));
        startTick = isToken0 ? terms.openingTick : -terms.openingTick;
        uint160 startPrice = PoolMath.getPriceAtTick(startTick);
        manager.initialize(key, startPrice);
        registerPool(poolId(key), terms);

        int24 maxTick = PoolMath.getMaxTick(terms.tickSpacing);
        uint160 endPrice = PoolMath.getPriceAtTick(isToken0 ? maxTick : -maxTick);
        int256 liquidity = PoolMath.getSingleSidedLiquidity(startPrice, endPrice, terms.supply).toInt256();
        LiquidityParams memory position = isToken0
            ? LiquidityParams(startTick, maxTick, liquidity, 0)
            : LiquidityParams(-maxTick, startTick, liquidity, 0);
        firstBuyOutput = abi.decode(manager.unlock(abi.encode(key, position, terms)), (uint256));
    }

    /// The pool manager runs no callback for a hook's own calls, so the first buy is free of charges.
    function unlockCallback(bytes calldata data) external onlyManager returns (bytes memory) {
        (PoolKey memory key, LiquidityParams memory position, PoolTerms memory terms) =
            abi.decode(data, (PoolKey, LiquidityParams, PoolTerms));
        bool isToken0 = key.currency0 == terms.token;
        (int256 delta,) = manager.modifyLiquidity(key, position, "");
        (int128 amount0, int128 amount1) = V4.split(delta);
        manager.pay(terms.token, uint128(-(isToken0 ? amount0 : amount1)));
        if (terms.firstBuy == 0) return abi.encode(0);

        uint256 output = manager.swapExactInput(key, !isToken0, terms.firstBuy);
        manager.pay(terms.pair, terms.firstBuy);
        manager.take(terms.token, terms.firstBuyer, output);
        return abi.encode(output);
    }

    /// Runs only for a pool that `openPool` did not initialize.
    function beforeInitialize(address, PoolKey calldata, uint160) external pure returns (bytes4) {
        revert NotFactory();
    }

    /// Charges a buy's input.
    function beforeSwap(address, PoolKey calldata key, SwapParams calldata params, bytes calldata)
        external
        onlyManager
        returns (bytes4, int256, uint24)
    {
        require(params.amountSpecified < 0, ExactOutputNotSupported());
        bytes32 id = poolId(key);
        if (params.zeroForOne == launches[id].memecoinIsCurrency0) return (msg.sig, 0, 0);
        return (msg.sig, V4.join(collectCharges(id, uint256(-params.amountSpecified), true), 0), 0);
    }

    /// Charges a sale's output.
    function afterSwap(address, PoolKey calldata key, SwapParams calldata params, int256 delta, bytes calldata)
        external
        onlyManager
        returns (bytes4, int128)
    {
        bytes32 id = poolId(key);
        if (params.zeroForOne != launches[id].memecoinIsCurrency0) return (msg.sig, 0);
        (int128 amount0, int128 amount1) = V4.split(delta);
        return (msg.sig, collectCharges(id, uint128(params.zeroForOne ? amount1 : amount0), false));
    }

    /// A buy's rate includes the snipe tax, which falls linearly.
    function getFeeBps(bytes32 id, bool isBuy) internal view virtual returns (uint256) {
        PoolLaunch storage launch = launches[id];
        if (!isBuy || block.timestamp >= snipeTaxEndsAt[id]) return launch.hookFeeBps;
        uint256 snipeTaxBps = MAX_CHARGES_BPS * (snipeTaxEndsAt[id] - block.timestamp) / SNIPE_TAX_SECONDS;
        return Math.min(launch.hookFeeBps + snipeTaxBps, MAX_CHARGES_BPS - launch.creatorTaxBps);
    }

    function reportCharges(bytes32 id, uint256 fee, uint256 tax) internal virtual {
        emit HookFeeCollected(id, launches[id].quoteToken, fee, tax);
    }

    function registerPool(bytes32 id, PoolTerms calldata terms) private {
        PoolLaunch storage launch = launches[id];
        (launch.registered, launch.memecoinIsCurrency0) = (true, terms.token < terms.pair);
        (launch.memecoin, launch.quoteToken) = (terms.token, terms.pair);
        (launch.creator, launch.buybackCreatorRecipient) = (terms.feeRecipient, terms.feeRecipient);
        (launch.creatorTaxBps, launch.buybackEnabled) = (terms.creatorTaxBps, terms.buybackEnabled);
        (launch.protocolFeeShareBps, launch.hookFeeBps) = (PROTOCOL_SHARE_BPS, HOOK_FEE_BPS);
        if (terms.hasSnipeTax) snipeTaxEndsAt[id] = block.timestamp + SNIPE_TAX_SECONDS;
        emit PoolRegistered(id, terms.token, terms.pair, terms.feeRecipient);
    }

    function collectCharges(bytes32 id, uint256 amount, bool isBuy) private returns (int128) {
        uint256 fee = amount * getFeeBps(id, isBuy) / BPS;
        uint256 tax = amount * launches[id].creatorTaxBps / BPS;
        if (fee + tax == 0) return 0;
        uint256 protocolAmount = fee * PROTOCOL_SHARE_BPS / BPS;
        creditCharges(id, Charges(protocolAmount.toUint128(), (fee + tax - protocolAmount).toUint128()));
        reportCharges(id, fee, tax);
        return (fee + tax).toInt256().toInt128();
    }

    /// A buyer may settle after the swap, so the pool manager may not hold the charges yet. They are then kept as
    /// ERC-6909 claims, and credited by the pool's next swap.
    function creditCharges(bytes32 id, Charges memory charges) private {
        address pair = launches[id].quoteToken;
        Charges memory deferred = deferredCharges[id];
        Charges memory due = Charges(deferred.protocol + charges.protocol, deferred.creator + charges.creator);
        uint256 available = pair == ETH ? address(manager).balance : IERC20(pair).balanceOf(address(manager));
        if (available < due.protocol + due.creator) {
            deferredCharges[id] = due;
            return manager.mint(address(this), uint160(pair), charges.protocol + charges.creator);
        }
        if (deferred.protocol + deferred.creator != 0) {
            delete deferredCharges[id];
            manager.burn(address(this), uint160(pair), deferred.protocol + deferred.creator);
        }
        manager.take(pair, address(this), due.protocol + due.creator);
        creditFees(escrow, pair, protocolFeeRecipient, due.protocol);
        creditFees(escrow, pair, launches[id].creator, due.creator);
    }
}
