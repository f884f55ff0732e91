"""The tables of token histories."""

# A history's `totals` are JSON. Other amounts are packed integers. A segment's `totals` are null while its prices are
# unresolved, and a buy's `gift` while its payer is unknown. Eviction also deletes the timestamps that logs gave for
# a history's blocks, except those of launches. Other results then use headers.
HISTORY_SCHEMA = (
    """CREATE TABLE token_histories (
        id INTEGER PRIMARY KEY, stream INTEGER UNIQUE, first_block INTEGER, last_block INTEGER,
        confirmed_block INTEGER, refetched_at REAL, provisional_log_count INTEGER, totals TEXT DEFAULT '{}'
    )""",
    """CREATE TABLE token_segments (
        id INTEGER PRIMARY KEY, history INTEGER, last_block INTEGER, weight INTEGER, last_trade_block INTEGER,
        trade_count INTEGER, totals BLOB, closing_state BLOB, ticks BLOB, activities BLOB
    )""",
    """CREATE INDEX token_segments_by_block
        ON token_segments (history, last_block, last_trade_block, trade_count, totals)""",
    "CREATE INDEX token_segments_unresolved ON token_segments (history, last_block) WHERE totals IS NULL",
    """CREATE TABLE token_wallets (
        history INTEGER, wallet BLOB, balance_rank INTEGER, volume_rank INTEGER, totals BLOB,
        PRIMARY KEY (history, wallet)
    ) WITHOUT ROWID""",
    "CREATE INDEX token_wallets_by_balance ON token_wallets (history, balance_rank) WHERE balance_rank IS NOT NULL",
    "CREATE INDEX token_wallets_by_volume ON token_wallets (history, volume_rank) WHERE volume_rank IS NOT NULL",
    """CREATE TABLE token_indirect_buys (
        history INTEGER, wallet_hash INTEGER, key INTEGER, gift BLOB, PRIMARY KEY (history, wallet_hash, key)
    ) WITHOUT ROWID""",
    """CREATE TRIGGER token_history_evicted AFTER DELETE ON token_histories BEGIN
        DELETE FROM token_segments WHERE history = old.id;
        DELETE FROM token_wallets WHERE history = old.id;
        DELETE FROM token_indirect_buys WHERE history = old.id;
        DELETE FROM blocks WHERE number BETWEEN old.first_block AND old.last_block AND hash IS NULL
            AND NOT EXISTS (SELECT 1 FROM launches WHERE key BETWEEN number << 20 AND ((number + 1) << 20) - 1);
    END""",
)
