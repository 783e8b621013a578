"""Keys made from the binlog equal those made from what SELECT gives, for every type."""

import random
import uuid

import pytest

from support.binlog import binlog_config, reader_account, wait_done
from support.kafka_logs import meanwhile

CHARACTERS = {
    "utf8mb4": "aZ 09é中😀'\\",
    "utf8mb3": "aZé中",
    "latin1": "aZéÿ\x81\x8d\x8f\x90\x9d" + bytes(range(0x80, 0xA0)).decode("cp1252", "ignore"),
    "gbk": "aZ中文",
    "sjis": "aZ日本ｱ",
    "euckr": "a한글똠",
    "cp1251": "aЖю",
    "ucs2": "a é中",
    "utf16": "a中😀",
    "utf32": "a中😀",
}


def quote(text):
    return f"_utf8mb4 x'{text.encode().hex()}'"


def integers(bits, unsigned=False):
    low, high = (0, 2**bits - 1) if unsigned else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return lambda r: r.choice([low, high, 0, r.randint(low, high), r.randint(max(low, -100), min(high, 100))])


def digits(r, count):
    return "".join(r.choice("0019") if r.random() < 0.5 else r.choice("0123456789") for _ in range(count))


def decimals(precision, scale, signs="+-"):
    return lambda r: f"{r.choice(signs)}0{digits(r, r.randint(0, precision - scale))}.{digits(r, scale)}"


def floats(most):
    return lambda r: r.choice([0, 0.1, -1.5, f"{r.uniform(-9, 9)!r}e{r.randint(-most, most)}", r.randint(1, 10**7)])


def clock(r, scale, hours=23):
    fraction = r.choice(["", "." + digits(r, scale)]) if scale else ""
    return (
        f"{r.choice([0, r.randint(0, hours)]):02}:{r.choice([0, r.randint(0, 59)]):02}:{r.choice([0, 59]):02}{fraction}"
    )


def day(r, first=1, last=9999):
    return f"{r.randint(first, last):04}-{r.randint(1, 12):02}-{r.randint(1, 28):02}"


def texts(alphabet, longest=12):
    return lambda r: quote("".join(r.choices(alphabet, k=r.randint(0, longest))))


def binaries(longest):
    return lambda r: f"x'{bytes(r.choices([0, 0, 32, 65, 255, 128], k=r.randint(0, longest))).hex()}'"


def addresses(r):
    groups = [r.choice(["0", "0", "1", "ffff", "a0b"]) for _ in range(8)]
    return r.choice([f"'{':'.join(groups)}'", "'::'", "'::1'", "'::ffff:1.2.3.4'", "'1::'", "'0:1:2:3:4:5:6:0'"])


def all_types(flavor):
    """Each declaration, with a function that makes an SQL literal for it. None is for a type that no key can use."""
    types = {"POINT": None, "JSON": None}
    for name, bits in {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INT": 32, "BIGINT": 64}.items():
        types |= {name: integers(bits), f"{name} UNSIGNED": integers(bits, True)}
    types |= {"INT(6) ZEROFILL": integers(32, True), "DECIMAL(8,2) ZEROFILL": decimals(8, 2, "+")}
    types |= {f"DECIMAL({p},{s})": decimals(p, s) for p, s in [(65, 30), (10, 2), (18, 9), (5, 5), (20, 0), (1, 0)]}
    types |= {"FLOAT": floats(30), "DOUBLE": floats(300), "DOUBLE(10,3)": decimals(10, 3), "FLOAT(7,2)": decimals(5, 2)}
    types |= {f"BIT({bits})": integers(bits, True) for bits in (1, 9, 64)}
    types["YEAR"] = lambda r: r.choice([0, 1901, 2155, 2027])
    types["DATE"] = lambda r: r.choice([f"'{day(r)}'", "'0000-00-00'", "'2020-00-00'", "'2021-02-31'"])
    for n in (0, 1, 3, 4, 6):
        types[f"TIME({n})"] = lambda r, n=n: f"'{r.choice(['', '-'])}{clock(r, n, 837)}'"
        types[f"DATETIME({n})"] = lambda r, n=n: r.choice([f"'{day(r)} {clock(r, n)}'", "'0000-00-00'"])
        types[f"TIMESTAMP({n}) NULL"] = lambda r, n=n: r.choice([f"'{day(r, 1971, 2037)} {clock(r, n)}'", "0"])
    for name, alphabet in CHARACTERS.items():
        types |= {f"{kind} CHARACTER SET {name}": texts(alphabet) for kind in ("CHAR(12)", "VARCHAR(12)")}
    types |= {kind: texts("ab 😀", 80) for kind in ("CHAR(255)", "VARCHAR(300)", "TEXT", "MEDIUMTEXT", "LONGTEXT")}
    types |= {"TINYTEXT CHARACTER SET latin1": texts("aé"), "BINARY(6)": binaries(6), "VARBINARY(9)": binaries(9)}
    types |= {"BLOB": binaries(20), "LONGBLOB": binaries(20)}
    types["ENUM('a','2','it''s','b\\\\c','é') CHARACTER SET latin1"] = lambda r: r.randint(0, 5)
    types[f"ENUM({','.join(repr(f'e{n}') for n in range(300))})"] = lambda r: r.randint(1, 300)
    types[f"SET({','.join(repr(f's{n}') for n in range(64))})"] = integers(63, True)
    types["SET('x','中') CHARACTER SET gbk"] = lambda r: r.randint(0, 3)
    if flavor == "mariadb":
        types["UUID"] = lambda r: (
            f"'{uuid.UUID(int=r.getrandbits(128) >> 16 << r.choice([0, 16]), version=r.choice([1, 4]))}'"
        )
        types |= {"INET6": addresses, "INET4": lambda r: f"'10.{r.randint(0, 255)}.0.0'"}
        types |= {f"{kind} COMPRESSED": texts("a", 250) for kind in ("VARCHAR(255)", "VARCHAR(1000)", "TEXT")}
    elif flavor == "mysql":
        types["/*!90000 VECTOR(2), vector_neighbour */ TEXT"] = None
    return types | {"VARCHAR(13) CHARACTER SET latin2": texts("ař")}


@pytest.mark.parametrize("metadata", ["DEFAULT", "FULL"])
def test_keys_equal_those_from_select(private_sql, flavor, metadata, redis, start_worker):
    sql = private_sql
    sql.execute(f"SET GLOBAL binlog_row_metadata = {metadata}")
    randomness, types = random.Random(1), all_types(flavor)
    columns = {f"c{number}": declaration for number, declaration in enumerate(types)}
    keyed = [name for name, declaration in columns.items() if types[declaration]]
    sql.execute("SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+05:30'")
    sql.execute(f"CREATE TABLE t (id INT PRIMARY KEY, {', '.join(f'{name} {kind}' for name, kind in columns.items())})")
    rules = [{"table": f"{sql.name}.t", "keys": [f"{name}:{{{name}}}"]} for name in keyed]
    worker = start_worker(binlog_config(sql, redis, rules, sql.url_for(user=reader_account(sql)), time_zone="+05:30"))

    # What the greatest unsigned value would be if it were read as signed.
    misread = [f"{name}:-1" for name in keyed if columns[name].endswith("UNSIGNED")]
    redis.raw.mset(dict.fromkeys(misread, "another's"))

    def assignments():
        values = {name: types[columns[name]](randomness) if randomness.random() < 0.9 else "NULL" for name in keyed}
        others = "c0 = POINT(1, 2), c1 = '{\"a\": 1}'"
        return ", ".join([others, *(f"{name} = {value}" for name, value in values.items())])

    def selected_keys():
        shown = [f"{name} + 0" if columns[name].startswith("BIT") else name for name in keyed]
        with (
            sql.connect(conv={}, use_unicode=False, init_command="SET time_zone = '+05:30'") as raw,
            raw.cursor() as cursor,
        ):
            cursor.execute(f"SELECT {', '.join(shown)} FROM t")
            return {
                b"%s:%s" % (name.encode(), value)
                for row in cursor
                for name, value in zip(keyed, row, strict=True)
                if value is not None
            }

    def expect_exact_deletes(statements):
        keys = selected_keys()
        with meanwhile(worker, "frozen"):
            sql.execute(*statements)
            keys |= selected_keys()
            redis.raw.mset(dict.fromkeys(keys, "stale"))
        wait_done(worker, sql)
        left = sorted(key for key in keys if redis.raw.exists(key))
        assert [(columns[key.partition(b":")[0].decode()][:30], key) for key in left] == []

    expect_exact_deletes([f"INSERT INTO t SET id = {number}, {assignments()}" for number in range(60)])
    expect_exact_deletes(
        [f"UPDATE t SET {assignments()} WHERE id = {number}" for number in range(60)] + ["UPDATE t SET id = id + 100"]
    )
    expect_exact_deletes(["DELETE FROM t"])
    assert redis.raw.exists(*misread) == len(misread)
    for name in ("binlog_gaps", "hidden_changes", "guessed_types", "dead_letters"):
        assert worker.metric(f"invalidate_{name}_total") == 0, name
