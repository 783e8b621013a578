"""The README's three commands, as printed but for the ports and the logins."""

import os
import re

import yaml

from stack import SqlServer
from stack.paths import ROOT
from stack.sql_client import PASSWORD, USER
from support import BINARY, run_command
from support.binlog import BinlogShop
from support.invalidation import fill, wait_gone


def test_three_commands_lead_to_an_evicted_key(redis, start, start_worker, tmp_path):
    readme = (ROOT / "README.md").read_text()
    init, grant, run = readme.split("```sh\n")[1].split("\n```")[0].splitlines()
    update, key = re.findall(r"Now `(.*?)` evicts the key `(.*?)`", readme)[0]
    database = start(SqlServer).database("shop")
    BinlogShop(database)
    database.execute("CREATE USER shop IDENTIFIED BY 'secret'", "GRANT ALL ON shop.* TO shop")
    (tmp_path / "cachewarden").symlink_to(BINARY)
    environment = {"MYSQL_PASSWORD": "secret", "PATH": f"{tmp_path}:{os.environ['PATH']}"}

    for command in (
        init.replace(":3306", f":{database.port}").replace(":6379", f":{redis.port}"),
        grant.replace("-u root -p", f"-h 127.0.0.1 -P {database.port} -u {USER} -p{PASSWORD}"),
    ):
        run_command("-o", "pipefail", "-c", command, binary="/bin/bash", cwd=tmp_path, env=environment)
    assert run == "cachewarden run"
    worker = start_worker(yaml.safe_load((tmp_path / "cachewarden.yaml").read_text()), env=environment)

    fill(redis.client, [key])
    database.execute(update)
    wait_gone(redis.client, [key])
    assert worker.status()["invalidate"]["binlog"]["gaps"] == 0
    worker.run("check")
