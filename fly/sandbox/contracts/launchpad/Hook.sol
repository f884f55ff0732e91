// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {SignedMath} from "@openzeppelin/contracts/utils/math/SignedMath.sol";
import {BPS, Funds} from "../Funds.sol";
import {IPoolManager, PoolKey, SwapParams, V4, poolId} from "../pools/V4.sol";
import {FeeEscrow, creditFees} from "./FeeEscrow.sol";
import "./Types.sol";

/// Takes the fee and the creator's tax from every swap in a graduated pool.
/// Its code is copied to an address that spells its permissions, so the constructor sets only immutables.
contract Hook {
    using V4 for IPoolManager;

    struct PoolLaunch {
        bool registered;
        bool memecoinIsCurrency0;
        address memecoin;
        address quoteToken;
        address creator;
        address buybackCreatorRecipient;
        address protocolFeeRecipient;
        uint16 creatorTaxBps;
        uint16 protocolFeeShareBps;
        uint16 buybackBurnBps;
        uint16 hookFeeBps;
        uint16 maxInternalPriceImpactBps;
        bool buybackEnabled;
    }

    IPoolManager public immutable poolManager;
    FeeEscrow public immutable feeEscrow;
    address public immutable buybackVault;
    address public immutable feeSweepOperator = msg.sender;
    address public factory;
    mapping(bytes32 id => PoolLaunch) public launches;
    mapping(bytes32 id => mapping(address currency => uint256)) public pendingFees;
    mapping(bytes32 id => mapping(address currency => uint256)) public pendingCreatorTax;
    mapping(bytes32 id => mapping(address currency => uint256)) public pendingBuyback; // a part of pendingFees
    mapping(bytes32 id => PoolKey) private keys;

    event CreatorFeeRecipientUpdated(bytes32 indexed id, address indexed previous, address indexed next);
    event HookFeeCollected(bytes32 indexed id, address currency, uint256 feeAmount, uint256 taxAmount);
    event PoolFeesSwept(bytes32 indexed id, uint256 protocol, uint256 buyback, uint256 creator, uint256 tokensLocked);
    event PoolRegistered(bytes32 indexed id, address memecoin, address quoteToken, address creator);

    error AlreadySet();
    error NotPoolManager();
    error UnknownPool();

    modifier onlyFactory() {
        require(msg.sender == factory, NotFactory());
        _;
    }

    modifier onlyManager() {
        require(msg.sender == address(poolManager), NotPoolManager());
        _;
    }

    constructor(IPoolManager manager, FeeEscrow escrow, address vault) {
        (poolManager, feeEscrow, buybackVault) = (manager, escrow, vault);
    }

    receive() external payable {}

    function currentFeePolicy() external view returns (FeePolicy memory) {
        return FeePolicy(feeSweepOperator, 3000, 5000, 100, 300);
    }

    function setFactory(address factory_) external {
        require(factory == address(0), AlreadySet());
        factory = factory_;
    }

    function registerPool(
        PoolKey calldata key,
        address memecoin,
        address creator,
        address buybackCreatorRecipient,
        uint16 creatorTaxBps,
        bool buybackEnabled,
        FeePolicy calldata policy
    ) external onlyFactory {
        bytes32 id = poolId(key);
        keys[id] = key;
        PoolLaunch storage launch = launches[id];
        (launch.registered, launch.memecoinIsCurrency0) = (true, key.currency0 == memecoin);
        (launch.memecoin, launch.quoteToken) = (memecoin, key.currency0 == memecoin ? key.currency1 : key.currency0);
        (launch.creator, launch.buybackCreatorRecipient) = (creator, buybackCreatorRecipient);
        (launch.creatorTaxBps, launch.buybackEnabled) = (creatorTaxBps, buybackEnabled);
        launch.protocolFeeRecipient = policy.protocolFeeRecipient;
        (launch.protocolFeeShareBps, launch.buybackBurnBps) = (policy.protocolFeeShareBps, policy.buybackBurnBps);
        (launch.hookFeeBps, launch.maxInternalPriceImpactBps) = (policy.hookFeeBps, policy.maxInternalPriceImpactBps);
        emit PoolRegistered(id, memecoin, launch.quoteToken, creator);
    }

    function setCreatorFeeRecipient(bytes32 id, address recipient) external onlyFactory {
        emit CreatorFeeRecipientUpdated(id, launches[id].creator, recipient);
        launches[id].creator = recipient;
    }

    function beforeInitialize(address sender, PoolKey calldata, uint160) external view onlyManager returns (bytes4) {
        require(sender == factory, NotFactory());
        return msg.sig;
    }

    /// Cuts the side that the trader did not fix: the output, for an exact input.
    function afterSwap(address, PoolKey calldata key, SwapParams calldata params, int256 delta, bytes calldata)
        external
        onlyManager
        returns (bytes4, int128)
    {
        (int128 amount0, int128 amount1) = V4.split(delta);
        (address currency, int128 amount) =
            params.zeroForOne == params.amountSpecified < 0 ? (key.currency1, amount1) : (key.currency0, amount0);
        bytes32 id = poolId(key);
        uint256 fee = SignedMath.abs(amount) * launches[id].hookFeeBps / BPS;
        uint256 tax = SignedMath.abs(amount) * launches[id].creatorTaxBps / BPS;
        if (fee + tax != 0) {
            accrue(id, currency, fee, tax);
            poolManager.take(currency, address(this), fee + tax);
            emit HookFeeCollected(id, currency, fee, tax);
        }
        return (msg.sig, int128(uint128(fee + tax)));
    }

    /// Fees held in the token are sold and buybacks are bought in the pool, which only the operator may have done.
    function sweepPoolFees(bytes32 id, uint256 minConversionQuoteOut, uint256 minBuybackTokensOut) external {
        PoolLaunch storage launch = launches[id];
        require(launch.registered, UnknownPool());
        require(msg.sender == feeSweepOperator || msg.sender == launch.creator, NotFeeSweepOperator());
        (uint256 fees, uint256 tax,) = release(id, launch.memecoin);
        if (fees + tax != 0) {
            uint256 proceeds = swap(id, launch.memecoinIsCurrency0, fees + tax, minConversionQuoteOut);
            fees = proceeds * fees / (fees + tax);
            accrue(id, launch.quoteToken, fees, proceeds - fees);
        }

        uint256 buyback;
        (fees, tax, buyback) = release(id, launch.quoteToken);
        uint256 bought = buyback == 0 ? 0 : swap(id, !launch.memecoinIsCurrency0, buyback, minBuybackTokensOut);
        Funds.send(launch.memecoin, buybackVault, bought);
        uint256 protocolAmount = fees * launch.protocolFeeShareBps / BPS;
        uint256 creatorAmount = fees + tax - protocolAmount - buyback;
        creditFees(feeEscrow, launch.quoteToken, launch.protocolFeeRecipient, protocolAmount);
        creditFees(feeEscrow, launch.quoteToken, launch.creator, creatorAmount);
        emit PoolFeesSwept(id, protocolAmount, buyback, creatorAmount, bought);
    }

    function unlockCallback(bytes calldata data) external onlyManager returns (bytes memory) {
        (bytes32 id, bool zeroForOne, uint256 amount) = abi.decode(data, (bytes32, bool, uint256));
        PoolKey memory key = keys[id];
        uint256 output = poolManager.swapExactInput(key, zeroForOne, amount);
        poolManager.pay(zeroForOne ? key.currency0 : key.currency1, amount);
        poolManager.take(zeroForOne ? key.currency1 : key.currency0, address(this), output);
        return abi.encode(output);
    }

    function swap(bytes32 id, bool zeroForOne, uint256 amount, uint256 minimum) private returns (uint256 output) {
        require(msg.sender == feeSweepOperator, InternalSwapRequiresOperator());
        require(minimum != 0, MinimumOutputRequired());
        output = abi.decode(poolManager.unlock(abi.encode(id, zeroForOne, amount)), (uint256));
        require(output >= minimum, SlippageExceeded(output, minimum));
    }

    function accrue(bytes32 id, address currency, uint256 fee, uint256 tax) private {
        PoolLaunch storage launch = launches[id];
        pendingFees[id][currency] += fee;
        pendingCreatorTax[id][currency] += tax;
        if (launch.buybackEnabled) {
            pendingBuyback[id][currency] += buybackShare(fee, launch.protocolFeeShareBps, launch.buybackBurnBps);
        }
    }

    function release(bytes32 id, address currency) private returns (uint256 fees, uint256 tax, uint256 buyback) {
        (fees, tax, buyback) = (pendingFees[id][currency], pendingCreatorTax[id][currency], pendingBuyback[id][currency]);
        (pendingFees[id][currency], pendingCreatorTax[id][currency], pendingBuyback[id][currency]) = (0, 0, 0);
    }
}
