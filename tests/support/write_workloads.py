"""Tables on which careless merging goes wrong, and seeded random writes that lean on their weak spots."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from support.write_oracle import Message

Values = list[Any]
IDS = list(range(1, 13))
MANY_IDS = list(range(1, 400))
FEW_DOZEN = MANY_IDS[:36]
_NUMBERS = "VALUES " + ", ".join(f"({number})" for number in FEW_DOZEN)


@dataclass
class Table:
    """In each list of values, those after RARE are seldom picked: most are refused, or need their own statement."""

    name: str
    columns: str
    key: dict[str, Values]
    sets: dict[str, Values]
    adds: dict[str, Values] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    after: tuple[str, ...] = ()
    each_round: tuple[str, ...] = ()  # run before each round of writes, to set the traps again
    ops: tuple[int, int, int, int] = (6, 4, 1, 1)  # the weights of upsert, update, insert and delete
    extremes: dict[str, Values] = field(default_factory=dict)


RARE = object()
# From 8.4, MySQL refuses a new foreign key to a column that isn't unique, unless this is set. MariaDB skips it.
ALLOW_LOOSE_REFERENCES = "SET @unused = 0 /*!80400 , restrict_fk_on_non_standard_key = OFF */"
_STEPS = [1, 1, 2, -1, -1, -3, 5]
_MONEY = [Decimal("0.01"), Decimal("-0.02"), Decimal("40.50"), 3, RARE, Decimal("0.004"), Decimal("-0.005")]
_NAMES = ["tea", "it's", "a\\b", "", "🍵", None, RARE, "much too long", "padded      "]
_TIMES = [f"2027-02-0{day} 03:04:0{second}" for day in (1, 2) for second in ("5", "6", "5.4", "5.7")]
RISING: Values = []  # near a number that rises from phase to phase, as versions do

WORKLOADS = {
    "plain": [
        Table(
            "stock",
            "sku INT PRIMARY KEY, name VARCHAR(8), sold INT NOT NULL DEFAULT 7, price DECIMAL(4,2), weight DOUBLE,"
            "size ENUM('s','m'), seen DATETIME, doc JSON",
            {"sku": [*IDS, "3", RARE, 2**31]},
            {
                "name": _NAMES,
                "sold": [0, 9, "12", RARE, None, "many", Decimal("1.5"), 2**31],
                "price": [Decimal("1.10"), None, RARE, 100, Decimal("1.005")],
                "size": ["s", "m", "M", None, RARE, "xl"],
                "seen": ["2027-01-02 03:04:05", "2027-01-02", None, RARE, "2027-02-30", "2027-01-02 03:04:05.7"],
                "doc": ['{"a": 1}', "[]", None, RARE, "{broken"],
            },
            {"sold": [*_STEPS, RARE, 2**31 - 9], "price": _MONEY, "weight": [Decimal("0.1"), Decimal("1e16"), -1]},
        )
    ],
    "limits": [
        Table(
            "unsigned_stock",
            "id BIGINT UNSIGNED PRIMARY KEY, available TINYINT UNSIGNED NOT NULL DEFAULT 1, name VARCHAR(8) NOT NULL",
            {"id": [1, 2, 3, 2**53 + 1, 2**64 - 1]},
            {"name": ["a", "b", RARE, None], "available": [0, 1, 250, RARE, -1]},
            {"available": _STEPS},
        ),
        Table(
            "checked",
            "id INT PRIMARY KEY, held INT NOT NULL DEFAULT 0, total INT NOT NULL DEFAULT 20, note INT,"
            "twice TINYINT AS (total * 2) STORED, CHECK (held <= total), CHECK (held >= -9)",
            {"id": IDS},
            {"total": [20, 30, RARE, 1, 90], "note": [1, 2, None], "held": [0, 1, RARE, 50]},
            {"held": [1, -1, RARE, 25, -25], "note": _STEPS},
        ),
    ],
    "second_unique": [
        Table(
            "users",
            "id INT PRIMARY KEY, email VARCHAR(9) UNIQUE, visits INT NOT NULL DEFAULT 0",
            {"id": IDS},
            {"email": [*(f"{n}@x" for n in range(60)), "1@X", None]},
            {"visits": [1, 2]},
        ),
        Table(
            "page_views",
            "id INT AUTO_INCREMENT PRIMARY KEY, page VARCHAR(9) NOT NULL, day DATE NOT NULL, views INT,"
            "title CHAR(4), UNIQUE (page, day)",
            {"page": ["/a", "/b", "/c", "/d", RARE, "/A"], "day": ["2027-01-01", "2027-01-02"]},
            {"title": ["x", "y ", None]},
            {"views": [1]},
            {"key_columns": ["page", "day"]},
        ),
    ],
    "text_keys": [
        Table(
            "tags",
            "name VARCHAR(6) COLLATE utf8mb4_unicode_ci PRIMARY KEY, uses INT UNSIGNED NOT NULL DEFAULT 0, last INT",
            {"name": ["a", "A", "á", "a ", "ss", "ß", "b", "c", "1", "01", RARE, "far too long"]},
            {"last": IDS},
            {"uses": [1, 1, 2, -1]},
        ),
        Table(
            "blobs",
            "code VARBINARY(4), kind ENUM('x','y'), label VARCHAR(5) CHARACTER SET latin1, n INT,"
            "PRIMARY KEY (code, kind)",
            {"code": [b"a", b"A", b"a\0", b"\xff'"], "kind": ["x", "y", RARE, "X"]},
            {"label": ["a", "é", RARE, "🍵"]},
            {"n": _STEPS},
        ),
    ],
    "foreign_keys": [
        Table("customers", "id INT PRIMARY KEY, n INT", {"id": IDS[:4]}, {"n": IDS}, {"n": [1]}),
        Table(
            "orders",
            "id INT PRIMARY KEY, customer INT, n INT, FOREIGN KEY (customer) REFERENCES customers (id)",
            {"id": IDS[:6]},
            {"customer": [None, None, 1, 2, RARE, 99], "n": IDS},
            {"n": [1]},
        ),
    ],
    "cascades": [
        Table(
            "shops",
            "id INT PRIMARY KEY, code INT UNIQUE, n INT",
            {"id": IDS[:4]},
            {"code": MANY_IDS[:9], "n": IDS},
            after=(
                "CREATE TABLE aisles (id INT PRIMARY KEY, shop INT,"
                " FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE)",
                "INSERT INTO shops (id) VALUES (1), (2), (3), (4)",
                "INSERT INTO aisles VALUES (1, 1), (2, 2), (3, 3), (4, 4), (5, NULL)",
            ),
        ),
        Table(
            "items",
            "id INT PRIMARY KEY, aisle INT, shop INT, n INT,"
            "FOREIGN KEY (aisle) REFERENCES aisles (id) ON DELETE CASCADE,"
            "FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE",
            {"id": IDS[:6]},
            {"aisle": [5, 5, 5, None, RARE, 1, 2], "shop": [1, 2, None], "n": IDS},
            {"n": [1]},
        ),
    ],
    "tree": [
        Table(
            "nodes",
            "id INT PRIMARY KEY, parent INT, n INT, FOREIGN KEY (parent) REFERENCES nodes (id) ON DELETE SET NULL",
            {"id": IDS[:6]},
            {"parent": [None, 1, 2, 3]},
            {"n": [1]},
        )
    ],
    "triggers": [
        Table("totals", "id INT PRIMARY KEY, n INT", {"id": IDS[:2]}, {"n": IDS}, {"n": [1]}),
        Table(
            "audited",
            "id INT PRIMARY KEY, n INT NOT NULL, name CHAR(3) NOT NULL",
            {"id": MANY_IDS[:40]},
            {"n": [*IDS, None], "name": ["a", "b"]},
            {"n": _STEPS},
            after=(
                "CREATE TABLE trail (id INT PRIMARY KEY, digest CHAR(32))",
                "INSERT INTO trail VALUES (1, '')",
                "CREATE TRIGGER mend BEFORE INSERT ON audited FOR EACH ROW BEGIN SET NEW.n = COALESCE(NEW.n, 0);"
                " UPDATE trail SET digest = CRC32(CONCAT(digest, 'i', NEW.id)); UPDATE totals SET n = n * 2 % 97; END",
                "CREATE TRIGGER guard BEFORE UPDATE ON audited FOR EACH ROW BEGIN"
                " IF NEW.n = 4 THEN SIGNAL SQLSTATE '45000'; END IF;"
                " UPDATE trail SET digest = CRC32(CONCAT(digest, 'u', NEW.id, OLD.n)); END",
                "CREATE TRIGGER note AFTER DELETE ON audited FOR EACH ROW"
                " UPDATE trail SET digest = CRC32(CONCAT(digest, 'd', OLD.id))",
            ),
        ),
    ],
    "versions": [
        Table(
            "profiles",
            "id INT PRIMARY KEY, version INT, name VARCHAR(8) NOT NULL, age TINYINT",
            {"id": MANY_IDS[:30]},
            {"version": [*MANY_IDS[:20], RARE, 2**31], "name": _NAMES, "age": [1, 2, RARE, 300]},
            settings={"version_column": "version"},
        ),
        Table(
            "laps",
            "id INT PRIMARY KEY, clock TIME(1), n INT",
            {"id": FEW_DOZEN},
            {"clock": ["-02:00:00", "-01:00:00.5", "09:00:00", "10:00:00", "10:00:00.5", "100:00:00"], "n": IDS},
            settings={"version_column": "clock"},
            ops=(4, 1, 1, 3),
        ),
        Table(
            "documents",
            "id VARCHAR(3) PRIMARY KEY, saved DATETIME(3) NOT NULL, n INT",
            {"id": ["a", "A", "b", "c", "d"]},
            {"saved": [f"2027-01-0{day} 00:00:00{part}" for day in (1, 2, 3) for part in ("", ".5", ".25")], "n": IDS},
            settings={"version_column": "saved"},
        ),
    ],
    "stamps": [
        Table(
            "stamped",
            "id INT PRIMARY KEY, n INT, base INT NOT NULL DEFAULT 1, first INT DEFAULT (base + 1),"
            "changed TIMESTAMP NULL ON UPDATE CURRENT_TIMESTAMP",
            {"id": MANY_IDS[:60]},
            {"base": MANY_IDS, "changed": ["2020-01-01 00:00:00", None]},
            {"n": [1, 2]},
        ),
        Table(
            "toggled",
            "id INT PRIMARY KEY, n INT DEFAULT 0, state CHAR(3), doc JSON, weight DOUBLE,"
            "changed DATETIME(3) DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3)",
            {"id": IDS},
            {"state": ["on", "off", RARE, "on "], "doc": ["[1]", "[ 1]", "[2]"], "weight": [1, "1.0", 2]},
            {"n": [1, -1, 0]},
            each_round=("UPDATE toggled SET changed = '2020-01-01'",),
            ops=(6, 6, 0, 0),
        ),
    ],
    "generated_ids": [
        Table(
            "events",
            "id INT AUTO_INCREMENT PRIMARY KEY, kind TINYINT NOT NULL DEFAULT 0, doc JSON",
            {},
            {"kind": [*IDS, RARE, 300], "doc": [None, None, RARE, "[]", "{broken"]},
            ops=(0, 0, 1, 0),
        ),
        Table(
            "visits",
            "id INT AUTO_INCREMENT PRIMARY KEY, page VARCHAR(9) NOT NULL UNIQUE, n INT UNSIGNED",
            {"page": [*(f"/p{n}" for n in range(90)), RARE, *(f"/P{n}" for n in range(90))]},
            {"n": IDS},
            {"n": [1, 1, RARE, -20]},
            {"key_columns": ["page"]},
            each_round=("DELETE FROM visits WHERE id % 2",),
        ),
        Table(
            "remarks",
            "id INT AUTO_INCREMENT PRIMARY KEY, event INT, code INT UNIQUE, FOREIGN KEY (event) REFERENCES events (id)",
            {},
            {"event": [None, *IDS, RARE, 10**6], "code": [None, None, RARE, *IDS]},
            ops=(0, 0, 1, 0),
        ),
    ],
    "constrained_ids": [
        Table(
            "shoppers",
            "name VARCHAR(9) PRIMARY KEY, n INT",
            {"name": [f"s{n}" for n in FEW_DOZEN]},
            {"n": IDS},
            {"n": [1]},
            each_round=("INSERT IGNORE INTO shoppers (name) VALUES " + ", ".join(f"('s{n}')" for n in IDS),),
            ops=(6, 2, 0, 1),
        ),
        Table(
            "receipts",
            "id INT AUTO_INCREMENT PRIMARY KEY, shopper VARCHAR(9), till INT, day DATE, UNIQUE (till, day),"
            " FOREIGN KEY (shopper) REFERENCES shoppers (name) ON DELETE CASCADE",
            {},
            {
                "shopper": [None, "S1", *(f"s{n}" for n in IDS), RARE, "s20", "nobody"],
                "till": [None, *MANY_IDS],
                "day": ["2027-01-01", "2027-01-02"],
            },
            ops=(0, 0, 1, 0),
        ),
    ],
    # Each of the hidden children, which no message names, has two parents that treat it differently.
    "mixed_actions": [
        Table("sellers", "id INT PRIMARY KEY, n INT", {"id": FEW_DOZEN}, {"n": IDS}, {"n": [1]}, ops=(1, 1, 0, 4)),
        Table(
            "buyers",
            "id INT PRIMARY KEY, n INT",
            {"id": FEW_DOZEN},
            {"n": IDS},
            {"n": [1]},
            after=(
                "CREATE TABLE deals (id INT PRIMARY KEY, seller INT, buyer INT, agent INT, witness INT,"
                " FOREIGN KEY (seller) REFERENCES sellers (id) ON DELETE CASCADE,"
                " FOREIGN KEY (agent) REFERENCES sellers (id) ON DELETE RESTRICT,"
                " FOREIGN KEY (buyer) REFERENCES buyers (id) ON DELETE RESTRICT,"
                " FOREIGN KEY (witness) REFERENCES buyers (id) ON DELETE SET NULL)",
            ),
            each_round=(
                f"INSERT IGNORE INTO sellers (id) {_NUMBERS}",
                f"INSERT IGNORE INTO buyers (id) {_NUMBERS}",
                "INSERT IGNORE INTO deals VALUES (1, 1, 2, NULL, 3), (2, 4, NULL, 9, 5), (3, 12, 7, NULL, 7)",
            ),
            ops=(1, 1, 0, 4),
        ),
    ],
    "loose_references": [
        Table(
            "rates",
            "id INT PRIMARY KEY, band INT, zone INT, n INT, KEY (band), KEY (zone)",
            {"id": IDS},
            {"band": MANY_IDS[:20], "zone": MANY_IDS, "n": IDS},
            {"band": [1, -1], "n": [1]},
            after=(
                ALLOW_LOOSE_REFERENCES,
                "CREATE TABLE fares (id INT PRIMARY KEY, band INT, zone INT,"
                " FOREIGN KEY (band) REFERENCES rates (band) ON UPDATE CASCADE ON DELETE SET NULL,"
                " FOREIGN KEY (zone) REFERENCES rates (zone))",
            ),
            each_round=("REPLACE INTO fares SELECT id, band, IF(id = 5, zone, NULL) FROM rates",),
        )
    ],
    "cycle": [
        Table(
            "teams",
            "id INT PRIMARY KEY, captain INT, n INT CHECK (n < 12)",
            {"id": IDS},
            {"n": IDS},
            {"n": [1]},
            after=(
                "CREATE TABLE players (id INT PRIMARY KEY, team INT,"
                " FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE)",
                "ALTER TABLE teams ADD FOREIGN KEY (captain) REFERENCES players (id) ON DELETE CASCADE",
            ),
            each_round=(
                f"INSERT IGNORE INTO teams (id) {_NUMBERS}",
                "INSERT IGNORE INTO players SELECT id, id FROM teams",
                "UPDATE teams SET captain = id + 1 WHERE id % 3 AND id < 12",
            ),
            ops=(2, 4, 0, 3),
        )
    ],
    "extremes": [
        Table(
            "scores",
            "id INT PRIMARY KEY, best TINYINT UNSIGNED, total INT NOT NULL DEFAULT 5, price DECIMAL(4,2), ratio FLOAT,"
            "wide DECIMAL(50,2), seen DATETIME, born DATE, ping TIMESTAMP(3) NULL, lap TIME(1), since YEAR",
            {"id": IDS},
            {"best": [None, 3, 200], "total": [0, 50], "seen": [None, "2027-01-02 03:04:05"], "ratio": ["1234567.9"]},
            {"total": _STEPS, "price": _MONEY},
            extremes={
                "best": [*IDS, "7", 255, RARE, -1, 300, Decimal("2.5")],
                "total": [-40, *IDS],
                "price": _MONEY,
                "ratio": [Decimal("0.1"), Decimal("1234567.1"), -1, 10**7],
                "wide": [10**40 + 1, 10**40 + 2, 9, Decimal("-0.25")],
                "seen": _TIMES,
                "born": ["2027-01-02", "1999-12-31", "2027-01-03", RARE, "2027-01-02 03:04:05"],
                "ping": [*_TIMES, RARE, "1960-01-01 00:00:00"],
                "lap": ["09:00:00", "10:00:00.5", "100:00:00", "-01:00:00", "00:00:41.25"],
                "since": [1999, 2027, 2000],
            },
            ops=(6, 4, 1, 1),
        ),
        Table(
            "visitors",
            "id INT PRIMARY KEY, seat INT UNIQUE, n INT, cap INT CHECK (cap < 12), seen DATETIME,"
            "changed DATETIME(3) NULL ON UPDATE CURRENT_TIMESTAMP(3)",
            {"id": IDS},
            {"n": IDS[:3], "seen": _TIMES[:2]},
            {"n": [1, -1]},
            each_round=("UPDATE visitors SET changed = '2020-01-01'",),
            extremes={
                "seat": MANY_IDS[:60],
                "n": IDS[:3],
                "cap": IDS,
                "seen": _TIMES,
                "changed": ["2019-01-01 00:00:00", "2021-01-01 00:00:00"],
            },
            ops=(6, 6, 0, 0),
        ),
    ],
    "deleted_versions": [
        Table(
            "posts",
            "id INT PRIMARY KEY, version BIGINT, n INT NOT NULL",
            {"id": MANY_IDS[:20]},
            {"version": RISING, "n": IDS},
            settings={"version_column": "version"},
            ops=(4, 1, 1, 4),
        ),
        Table(
            "drafts",
            "name VARCHAR(4) COLLATE utf8mb4_unicode_ci, shelf INT, version DECIMAL(8,1) NOT NULL, n INT,"
            "PRIMARY KEY (name, shelf)",
            {"name": ["a", "A", "á", "a ", "ss", "ß", "b"], "shelf": IDS[:3]},
            {"version": RISING, "n": IDS},
            settings={"version_column": "version"},
            ops=(4, 1, 1, 4),
        ),
    ],
    "orders": [
        Table(
            "goods",
            "sku INT PRIMARY KEY, stock INT UNSIGNED NOT NULL DEFAULT 0",
            {"sku": IDS},
            {"stock": [9]},
            {"stock": [-1, -1, 3]},
            each_round=(f"INSERT IGNORE INTO goods (sku) {_NUMBERS}",),
            ops=(1, 6, 0, 0),
        ),
        Table(
            "baskets",
            "basket INT PRIMARY KEY, n INT",
            {"basket": MANY_IDS},
            {"n": IDS},
            each_round=("DELETE FROM baskets WHERE basket > 20",),
            ops=(2, 0, 12, 1),
        ),
        Table(
            "basket_lines",
            "basket INT, sku INT, n TINYINT, PRIMARY KEY (basket, sku), FOREIGN KEY (sku) REFERENCES goods (sku),"
            "FOREIGN KEY (basket) REFERENCES baskets (basket) ON DELETE CASCADE",
            {"basket": MANY_IDS[:30], "sku": [*FEW_DOZEN, RARE, 99]},
            {"n": [*IDS, RARE, 300]},
            ops=(1, 0, 8, 2),
        ),
        Table(
            "basket_notes",
            "id INT AUTO_INCREMENT PRIMARY KEY, basket INT, n TINYINT,"
            "FOREIGN KEY (basket) REFERENCES baskets (basket) ON DELETE CASCADE",
            {},
            {"basket": MANY_IDS[:30], "n": [*IDS, RARE, 300]},
            ops=(0, 0, 1, 0),
        ),
    ],
    "family": [
        Table(
            "folders",
            "id INT PRIMARY KEY, code INT UNIQUE, parent INT, link INT, n INT,"
            "FOREIGN KEY (parent) REFERENCES folders (id) ON DELETE CASCADE,"
            "FOREIGN KEY (link) REFERENCES folders (code) ON UPDATE SET NULL",
            {"id": IDS},
            {"code": MANY_IDS[:30], "parent": [None, 1, 2, 3], "link": [None, None, None, *IDS[:4]], "n": IDS},
            {"n": [1]},
        )
    ],
}


def _pick(rng: random.Random, values: Values, rarity: float) -> Any:
    common = values[: values.index(RARE)] if RARE in values else values
    rare = values[len(common) + 1 :]
    return rng.choice(rare if rare and rng.random() < rarity else common)


def _choose_shape(rng: random.Random, table: Table) -> tuple[str, dict[str, list[str]]]:
    """An op, and the columns of each member."""
    op = rng.choices(["upsert", "update", "insert", "delete"], table.ops)[0]
    version = table.settings.get("version_column")
    if op == "delete":
        return op, {"set": [version] if version and rng.random() < 0.7 else []}
    sets = [column for column in table.sets if column == version or rng.random() < 0.5]
    adds = [column for column in table.adds if column not in sets and op != "insert" and rng.random() < 0.6]
    shape = {"set": sets, "add": adds, "max": [], "min": []}
    for column in table.extremes:
        if column not in sets + adds and op != "insert" and rng.random() < 0.3:
            shape[rng.choice(["max", "min"])].append(column)
    if op != "upsert" and not any(shape.values()):
        sets.append(next(iter(table.sets)))
    return op, shape


def _phase(rng: random.Random, tables: list[Table], level: int) -> Callable[[], Message]:
    """Real traffic comes in spells of few shapes, which are what gets merged most boldly."""
    chosen = rng.choices(tables, k=rng.choice([1, 1, 2, 4, 30]))
    shapes = [(table, *_choose_shape(rng, table)) for table in chosen]
    rarity, id_share = rng.choice([0, 0, 0.02, 0.2]), rng.choice([0, 0, 0.5])
    group_share, keeps_parents_first = rng.choice([0, 0.3, 1]), rng.random() < 0.7

    def make_write(shape: tuple[Table, str, dict[str, list[str]]], shared: dict[str, Any]) -> Message:
        """The writes of a group mostly name the same basket."""
        table, op, members = shape
        write: Message = {"op": op, "table": table.name}
        choices = {"key": table.key, "set": table.sets, "add": table.adds, "max": table.extremes, "min": table.extremes}
        for member, columns in {"key": list(table.key), **members}.items():
            for column in columns:
                values = choices[member][column]
                value = level + rng.randrange(12) if values is RISING else _pick(rng, values, rarity)
                if column == "basket" and rng.random() < 0.97:
                    value = shared.setdefault(column, value)
                write.setdefault(member, {})[column] = value
        return write

    def make() -> Message:
        message = make_write(rng.choice(shapes), {})
        if rng.random() < group_share:
            members = rng.choices(shapes, k=rng.choice([1, 2, 2, 3, 3, 6]))
            shared: dict[str, Any] = {}
            if keeps_parents_first:
                members.sort(key=lambda shape: tables.index(shape[0]))
            message = {"writes": [make_write(shape, shared) for shape in members]}
        if rng.random() < id_share:
            message["id"] = f"order-{rng.randrange(8)}"
        return message

    return make


def random_writes(tables: list[Table], seed: int, count: int) -> list[Message]:
    rng = random.Random(seed)
    messages: list[Message] = []
    while len(messages) < count:
        make = _phase(rng, tables, seed % 1000 * 30 + len(messages) // 5)
        messages += [make() for _ in range(rng.choice([5, 20, 60]))]
    return messages[:count]
