// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";

/// A pool with one position, from section 6.2 of the Uniswap v3 white paper.
/// A price is the square root of amount1 / amount0, times 2**96. Rounding favours the pool.
library PoolMath {
    uint256 private constant Q96 = 1 << 96;
    uint256 private constant LOWEST = 1 << 32;
    uint256 private constant HIGHEST = 1 << 160;
    uint256 private constant FEE_UNIT = 1e6;
    int24 private constant MAX_TICK = 887_272;
    int256 private constant TICKS_PER_DOUBLING_X32 = 59_543_866_431_248; // 2**32 * ln 2 / ln sqrt(1.0001)
    uint256 private constant LOG_BITS = 40;
    // 2**256 / sqrt(1.0001)
    uint256 private constant TICK_FACTOR_X256 = 0xfffcb933bd6fad37aa2d162d1a594001733071ca63262237570e09e3edc8f840;

    function sqrtPriceOf(uint256 amount0, uint256 amount1) internal pure returns (uint160) {
        return uint160(Math.sqrt(Math.mulDiv(amount1, 1 << 192, amount0)));
    }

    function getMaxTick(int24 spacing) internal pure returns (int24) {
        return MAX_TICK / spacing * spacing;
    }

    /// The price limit that limits nothing.
    function getPriceLimit(bool zeroForOne) internal pure returns (uint160) {
        return zeroForOne ? 4_295_128_740 : 1_461_446_703_485_210_103_287_273_052_203_988_822_378_723_970_341;
    }

    function liquidityFor(uint256 price, uint256 amount0, uint256 amount1) internal pure returns (uint128) {
        uint256 from0 = Math.mulDiv(amount0, price << 64, HIGHEST - price);
        return SafeCast.toUint128(Math.min(from0, Math.mulDiv(amount1, Q96, price - LOWEST)));
    }

    function amountsFor(uint256 price, uint256 liquidity) internal pure returns (uint256 amount0, uint256 amount1) {
        amount0 = Math.mulDiv(liquidity, HIGHEST - price, price << 64, Math.Rounding.Ceil);
        amount1 = Math.mulDiv(liquidity, price - LOWEST, Q96, Math.Rounding.Ceil);
    }

    /// The liquidity of `amount` between two prices: of currency0 if `endPrice` is the higher one, else of currency1.
    function getSingleSidedLiquidity(uint256 startPrice, uint256 endPrice, uint256 amount) internal pure returns (uint256) {
        if (endPrice < startPrice) return Math.mulDiv(amount, Q96, startPrice - endPrice);
        return Math.mulDiv(amount, Math.mulDiv(startPrice, endPrice, Q96), endPrice - startPrice);
    }

    function getRangeAmounts(uint256 price, uint256 lower, uint256 upper, uint256 liquidity)
        internal
        pure
        returns (uint256 amount0, uint256 amount1)
    {
        amount0 = Math.ceilDiv(Math.mulDiv(liquidity << 96, upper - price, upper, Math.Rounding.Ceil), price);
        amount1 = Math.mulDiv(liquidity, price - lower, Q96, Math.Rounding.Ceil);
    }

    function swap(uint256 price, uint256 liquidity, uint256 fee, bool zeroForOne, uint256 input)
        internal
        pure
        returns (uint160 next, uint256 output)
    {
        uint256 net = input * (FEE_UNIT - fee) / FEE_UNIT;
        uint256 scaled = liquidity << 96;
        if (zeroForOne) {
            next = uint160(Math.mulDiv(scaled, price, scaled + net * price, Math.Rounding.Ceil));
            output = Math.mulDiv(liquidity, price - next, Q96);
        } else {
            next = SafeCast.toUint160(price + Math.mulDiv(net, Q96, liquidity));
            output = Math.mulDiv(scaled, next - price, next) / price;
        }
    }

    /// Exponentiation by squaring. Each factor is rounded to 128 bits, which makes the result equal to Uniswap's.
    function getPriceAtTick(int24 tick) internal pure returns (uint160) {
        unchecked {
            uint256 priceX128 = 1 << 128;
            uint256 factor = TICK_FACTOR_X256;
            for (uint256 bits = uint24(tick < 0 ? -tick : tick); bits != 0; bits >>= 1) {
                if (bits & 1 != 0) priceX128 = priceX128 * ((factor + (1 << 127)) >> 128) >> 128;
                (factor,) = Math.mul512(factor, factor);
            }
            if (tick > 0) priceX128 = type(uint256).max / priceX128;
            return uint160((priceX128 + type(uint32).max) >> 32);
        }
    }

    /// The binary logarithm by repeated squaring, then a change of base.
    function tickAt(uint256 price) internal pure returns (int24) {
        unchecked {
            uint256 whole = Math.log2(price);
            uint256 mantissa = (price << 64) >> whole;
            int256 log = int256(whole) - 96;
            for (uint256 i; i < LOG_BITS; ++i) {
                mantissa = mantissa * mantissa >> 64;
                uint256 bit = mantissa >> 65;
                log = log * 2 + int256(bit);
                mantissa >>= bit;
            }
            return int24(log * TICKS_PER_DOUBLING_X32 >> (LOG_BITS + 32));
        }
    }
}
