"""docs/recipes.md: each section's rules delete the keys that it shows, and the real framework writes those keys."""

import codecs
import os
import re
import sys
from pathlib import Path

import pytest
import yaml

from stack.paths import ROOT, installed
from stack.process import run
from stack.sql_client import PASSWORD, USER
from support import canal_event
from support.binlog import binlog_config, wait_done
from support.effects import as_input, deleted_bytes, member_bytes

HERE = Path(__file__).parent
SECTIONS = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", (ROOT / "docs/recipes.md").read_text()))
RECIPES = [name for name, text in SECTIONS.items() if "```yaml" in text]
ROW = {"id": 42, "category_id": 7, "slug": "green-tea"}
NEIGHBOUR = {"id": 420, "category_id": 70, "slug": "green-teapot"}  # each of its keys starts like one of the row's
LARAVEL_8 = "laravel_database_laravel_cache:"


def rules_text(recipe):
    (text,) = re.findall(r"(?s)```yaml\n(.*?)```", SECTIONS[recipe])
    return text.replace("${LARAVEL_PREFIX}", LARAVEL_8)


def shown_keys(recipe):
    """The last column of the section's first table, in which … stands for any bytes."""
    table = re.search(r"(?m)(^\|.*\n)+", SECTIONS[recipe])[0].replace("<prefix>", LARAVEL_8)
    return [codecs.escape_decode(key.encode())[0] for key in re.findall(r"(?m)`([^`]+)` \|$", table)]


def is_shown_as(key, shown):
    return re.fullmatch(b".*".join(map(re.escape, shown.split("…".encode()))), key, re.DOTALL)


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_rules_name_the_keys_that_the_page_shows(cachewarden, recipe):
    insert = as_input([canal_event("shop.products", None, ROW)])
    rules = {"invalidate": {"rules": yaml.safe_load(rules_text(recipe))}}
    result = cachewarden("explain", config=rules, stdin=insert)
    keys = deleted_bytes(result)
    prefixes = [member_bytes(effect, "prefix") for effect in result.json_lines() if effect["action"] == "sweep"]
    matches = [
        [key for key in keys if is_shown_as(key, shown)] + [start for start in prefixes if shown.startswith(start)]
        for shown in shown_keys(recipe)
    ]
    assert matches and all(matches)
    assert sorted(sum(matches, [])) == sorted(keys + prefixes)


def spring(boot, mode):
    def command(directory, _):
        jars = f"{installed(f'java/spring_boot_{boot}', 'recipes')}/*"
        run(["javac", "-parameters", "-cp", jars, "-d", directory, HERE / "SpringApplications.java"])
        return ["java", "-Xmx256m", "-cp", f"{jars}{os.pathsep}{directory}", "recipes.SpringApplications", mode]

    return command


def go_zero(_, mysql):
    return [installed("go-zero/recipe", "go-zero"), f"{USER}:{PASSWORD}@tcp(127.0.0.1:{mysql.port})/{mysql.name}"]


APPLICATIONS = [
    *(pytest.param("Spring Cache", spring(boot, "cache"), id=f"spring cache {boot}") for boot in (3, 4)),
    *(pytest.param("RedisTemplate", spring(boot, "template"), id=f"template {boot}") for boot in (3, 4)),
    pytest.param("Django", lambda *_: [sys.executable, HERE / "django_site.py"], id="django"),
    pytest.param("Laravel", lambda *_: ["php", HERE / "laravel.php"], id="laravel"),
    pytest.param("Rails", lambda *_: ["ruby", HERE / "rails.rb"], id="rails"),
    pytest.param("go-zero", go_zero, id="go-zero"),
]


def test_each_recipe_has_an_application():
    assert {application.values[0] for application in APPLICATIONS} == set(RECIPES)


@pytest.mark.soak
@pytest.mark.parametrize(("recipe", "application"), APPLICATIONS)
def test_a_change_deletes_what_the_real_framework_cached(mysql, redis, start_worker, tmp_path, recipe, application):
    mysql.execute((HERE / "go_zero/products.sql").read_text())
    mysql.execute_many("INSERT INTO products VALUES (%s, %s, %s, 100)", [[*row.values()] for row in (ROW, NEIGHBOUR)])
    command = application(tmp_path, mysql)

    def keys():
        return {key for key in redis.raw.scan_iter() if not key.startswith(b"cachewarden:")}

    run([*command, redis.url, *map(str, ROW.values())])
    written = keys()
    for shown in shown_keys(recipe):
        assert any(is_shown_as(key, shown) for key in written), (shown, written)
    run([*command, redis.url, *map(str, NEIGHBOUR.values())])
    others = keys() - written
    assert others

    rules = [rule | {"table": f"{mysql.name}.products"} for rule in yaml.safe_load(rules_text(recipe))]
    worker = start_worker(binlog_config(mysql, redis, rules))
    wait_done(worker, mysql)
    assert written <= keys()
    mysql.execute("UPDATE products SET price = 150 WHERE id = 42")
    wait_done(worker, mysql)
    assert keys() == others
