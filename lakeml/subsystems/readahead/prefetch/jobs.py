"""The programs that the prefetcher is measured on: `jobs.py NAME FOLDER fill`, or `... SEED`.

A run pauses three times, so that its counts can be read: when it is ready, after 60% of its work,
and at its end. Each time it prints a line, and waits for a line or for the end of its input.

This script runs under the target's Python, so it uses only the standard library.
"""

import os
import random
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

Steps = list[Callable[[], object]]

_WARMING_SHARE = 0.6
_PAGE_BYTES = 4096

_CUSTOMERS, _PRODUCTS, _CATEGORIES, _DAYS = 10_000, 10_000, 500, 1000
_ORDERS, _ITEMS_PER_ORDER = 60_000, 3
_TABLES = """
    pragma page_size = 4096; pragma journal_mode = off; pragma cache_size = 16384;
    create table customers(id integer primary key, region int, address);
    create table products(id integer primary key, category int, price int, description);
    create table orders(id integer primary key, customer int, day int, shipping);
    create table items(id integer primary key, order_id int, product int, quantity int, note);
"""
_INDEXES = """
    create index products_by_category on products(category);
    create index orders_by_customer on orders(customer);
    create index orders_by_day on orders(day);
    create index items_by_order on items(order_id);
    create index items_by_product on items(product);
"""
# Each report, and the number of values that its parameter can have. A cross join fixes the order
# of the loops, so that all versions of SQLite use the same plan.
_REPORTS = {
    """select sum(quantity * price) from orders
        cross join items on order_id = orders.id cross join products on products.id = product
        where customer = ?""": _CUSTOMERS,
    """select region, sum(quantity) from items
        cross join orders on orders.id = order_id cross join customers on customers.id = customer
        where product = ? group by region""": _PRODUCTS,
    """select region, count(*) from orders cross join customers on customers.id = customer
        where day = ? group by region""": _DAYS,
    """select price, (select count(*) from items where product = products.id) from products
        where category = ?""": _CATEGORIES,
}
_QUERIES, _RECURRING_QUERIES, _AD_HOC_SHARE = 900, 120, 0.2
_SQLITE_CACHE_PAGES = 64

# The tools of each installation of Python's library.
_TOOLS = (
    ("http.server", "json.tool"),
    ("unittest", "tarfile"),
    ("doctest", "zipapp"),
    ("pydoc", "venv"),
)
_STARTUPS = 40
# Not that of a virtual environment, which would look for its own files.
_PYTHON = os.path.realpath(sys.executable)
# Starts a tool as `python -m` does, and then lists the files of the modules that it has imported.
_LIST_IMPORTS = """
import runpy, sys
try:
    sys.argv = sys.argv[1:]
    runpy._run_module_as_main(sys.argv[0])
finally:
    for module in list(sys.modules.values()):
        for name in "__file__", "__cached__":
            print(getattr(module, name, ""), file=sys.stderr)
"""

_RANDOM_FILE_PAGES, _RANDOM_READS, _RANDOM_READ_PAGES = 16_384, 15_000, (1, 2, 4, 8)


def _fill_shop() -> None:
    """Write a shop's database, whose orders and their items are stored in order of time."""
    items = _ORDERS * _ITEMS_PER_ORDER
    rows = {
        "customers": (_CUSTOMERS, "hash % 20, zeroblob(400)"),
        "products": (_PRODUCTS, f"hash % {_CATEGORIES}, hash % 997, zeroblob(750)"),
        "orders": (_ORDERS, f"hash % {_CUSTOMERS}, key * {_DAYS} / {_ORDERS}, zeroblob(280)"),
        "items": (items, f"key / {_ITEMS_PER_ORDER}, hash % {_PRODUCTS}, key % 5, zeroblob(80)"),
    }
    database = sqlite3.connect("shop.db")
    database.executescript(_TABLES)
    for seed, (table, (count, columns)) in enumerate(rows.items(), 1):
        # SQLite's random() takes no seed, so the hashes come from a Lehmer generator.
        database.execute(
            f"""insert into {table} with recursive row(key, hash) as (
                select 0, {seed} union all
                select key + 1, hash * 48271 % 2147483647 from row limit {count})
            select key, {columns} from row"""
        )
    database.executescript(_INDEXES)
    database.close()


def draw_queries(seed: int) -> list[tuple[str, int]]:
    """Return a run's queries with their parameters. Their popularity follows Zipf's law."""
    chance, reports = random.Random(seed), list(_REPORTS)
    unused = {report: chance.sample(range(count), count) for report, count in _REPORTS.items()}

    def new_query(number: int) -> tuple[str, int]:
        report = reports[number % len(reports)]
        return report, unused[report].pop()

    recurring = [new_query(rank) for rank in range(_RECURRING_QUERIES)]
    weights = [1 / (rank + 1) for rank in range(_RECURRING_QUERIES)]
    return [
        new_query(chance.randrange(len(reports))) if chance.random() < _AD_HOC_SHARE else query
        for query in chance.choices(recurring, weights, k=_QUERIES)
    ]


def _report_steps(seed: int) -> Steps:
    database = sqlite3.connect("file:shop.db?mode=ro", uri=True)
    database.executescript(
        f"pragma cache_size = {_SQLITE_CACHE_PAGES}; pragma mmap_size = 0; pragma temp_store = 2"
    )

    def ask(report: str, parameter: int) -> object:
        return database.execute(report, (parameter,)).fetchall()

    return [partial(ask, *query) for query in draw_queries(seed)]


def _start(installation: int, tool: str) -> None:
    # With a fixed hash seed, a tool does the same work at each start.
    environment = {"PYTHONHOME": os.path.abspath(str(installation)), "PYTHONHASHSEED": "0"}
    command = [_PYTHON, "-S", "-m", tool, "--help"]
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)


def _imported_files(tool: str) -> set[str]:
    """Return the sources, bytecode and extensions that a tool needs, relative to the prefix."""
    command, prefix = [_PYTHON, "-IS", "-c", _LIST_IMPORTS, tool, "--help"], f"{sys.base_prefix}/"
    paths = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {path.removeprefix(prefix) for path in paths if path.startswith(prefix)}


def _fill_installations() -> None:
    """Copy the part of the library that its tools import into each installation."""
    for installation, tools in enumerate(_TOOLS):
        needed = {path for tool in tools for path in _imported_files(tool)}
        present = sorted(path for path in needed if os.path.exists(f"{sys.base_prefix}/{path}"))
        os.mkdir(home := os.path.abspath(str(installation)))
        copy = ["cp", "--parents", "--preserve=timestamps", *present, home]
        subprocess.run(copy, cwd=sys.base_prefix, check=True)
        # A first start compiles the modules that came without bytecode.
        for tool in tools if len(present) < len(needed) else ():
            _start(installation, tool)


def _startup_steps(seed: int) -> Steps:
    tools = [(number, tool) for number, names in enumerate(_TOOLS) for tool in names]
    return [partial(_start, *tool) for tool in random.Random(seed).choices(tools, k=_STARTUPS)]


def _fill_random() -> None:
    Path("data").write_bytes(b"\xa5" * (_RANDOM_FILE_PAGES * _PAGE_BYTES))


def _random_steps(seed: int) -> Steps:
    chance, file = random.Random(seed), os.open("data", os.O_RDONLY)

    def read() -> bytes:
        pages = chance.choice(_RANDOM_READ_PAGES)
        first = chance.randint(0, _RANDOM_FILE_PAGES - pages)
        return os.pread(file, pages * _PAGE_BYTES, first * _PAGE_BYTES)

    return [read] * _RANDOM_READS


# For each program, the function that writes its files, and the one that plans a run.
JOBS: dict[str, tuple[Callable[[], None], Callable[[int], Steps]]] = {
    "sqlite-reports": (_fill_shop, _report_steps),
    "startups": (_fill_installations, _startup_steps),
    "random": (_fill_random, _random_steps),
}


def _pause() -> None:
    print("paused", flush=True)
    sys.stdin.readline()


def main(name: str, folder: str, action: str) -> None:
    fill, plan = JOBS[name]
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    if action == "fill":
        fill()
        return
    steps = plan(int(action))
    scored_from = round(_WARMING_SHARE * len(steps))
    for part in steps[:scored_from], steps[scored_from:]:
        _pause()
        for step in part:
            step()
    _pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
