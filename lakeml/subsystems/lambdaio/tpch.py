"""TPC-H query 6 in pandas, on rows of `lineitem` with the specification's distributions."""

import numpy as np
import pandas as pd

NAME = "q6"
# The row layout of programs/q6.c. Days count from 1992-01-01, and discounts are in percent.
ITEM = np.dtype(
    [(name, "i8") for name in ("order", "price_cents")]
    + [(name, "i4") for name in ("part", "supplier", "ship_day", "commit_day", "receipt_day")]
    + [(name, "u1") for name in ("line", "quantity", "discount", "tax")]
    + [("text", "S88")]
)
PASSED = np.dtype([("price_cents", "i8"), ("discount", "i8")])
# Shipped in 1994, at a discount of 5 to 7%, in a quantity below 24.
BOUNDS = np.array([731, 1096, 5, 7, 24], np.int32)
_LAST_ORDER_DAY = 2405


def line_items(count: int, rng: np.random.Generator) -> np.ndarray:
    """Generate random rows of `lineitem`."""

    def uniform(low: int, high: int) -> np.ndarray:
        return rng.integers(low, high, count, endpoint=True)

    items = np.zeros(count, ITEM)
    ordered, part = uniform(0, _LAST_ORDER_DAY), uniform(1, 200_000)
    items["order"], items["line"] = np.arange(count) // 4, np.arange(count) % 4 + 1
    items["part"], items["supplier"], items["quantity"] = part, uniform(1, 10_000), uniform(1, 50)
    items["price_cents"] = items["quantity"] * (90_000 + part // 10 % 20_001 + 100 * (part % 1000))
    items["discount"], items["tax"] = uniform(0, 10), uniform(0, 8)
    items["ship_day"], items["commit_day"] = ordered + uniform(1, 121), ordered + uniform(30, 90)
    items["receipt_day"] = items["ship_day"] + uniform(1, 30)
    items["text"] = rng.integers(97, 123, (count, 88), np.uint8).view("S88")[:, 0]
    return items


def filtered(data: bytes) -> pd.DataFrame:
    """Select the query's rows in pandas, as programs/q6.c does in C."""
    items = np.frombuffer(data, ITEM)
    used = ("price_cents", "discount", "ship_day", "quantity")
    rows = pd.DataFrame({name: items[name] for name in used})
    first_day, end_day, least, most, end_quantity = BOUNDS.tolist()
    shipped = rows.ship_day.between(first_day, end_day - 1)
    passed = shipped & rows.discount.between(least, most) & (rows.quantity < end_quantity)
    return pd.DataFrame(rows.loc[passed, ["price_cents", "discount"]])


def revenue(output: bytes) -> float:
    """Finish the query: return the discounted revenue of the rows in the program's output."""
    rows = pd.DataFrame(np.frombuffer(output, PASSED))
    return int((rows.price_cents * rows.discount).sum()) / 10_000
