"""The size budget by which results are paginated or truncated."""

import json
from collections.abc import Iterable

# Leaves space under the protocol's limit for the note, the cursor and `covers`.
SIZE_BUDGET = 9200


def measure_size(value: object) -> int:
    """In bytes with a separator, which is an upper bound of any count of characters."""
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()) + 1


def take_fitting_rows[T](result: object, rows: Iterable[T]) -> list[T]:
    """The leading rows that fit in `SIZE_BUDGET` beside `result`, and at least one."""
    fitting: list[T] = []
    size = measure_size(result)
    for row in rows:
        if (size := size + measure_size(row)) > SIZE_BUDGET and fitting:
            break
        fitting.append(row)
    return fitting
