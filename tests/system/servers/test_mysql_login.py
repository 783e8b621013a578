"""TLS to MySQL, and passwords that change."""

import time

import pytest

from stack import Certificates, SqlServer, sql_flavors
from stack.proxy import Proxy
from support import wait_until
from support.upkeep import PRODUCT_RULE, create_products
from support.writes import Tally

STREAM = "writes"


@pytest.fixture
def connect(cachewarden):
    """Gives the error, or None if a command could log in."""

    def attempt(url, **tls):
        config = {"mysql": {"url": url, "tls": tls}, "write_behind": {"streams": [STREAM], "tables": [{"table": "t"}]}}
        result = cachewarden(
            "checkpoint", "list", config=config | {"redis": {"url": "redis://127.0.0.1:1"}}, expect=None
        )
        return result.stderr if result.returncode else None

    return attempt


@pytest.fixture
def account(mysql):
    """A new account with every right on the test's database, and the password "first-secret"."""
    name = mysql.account("first-secret")
    mysql.execute(f"GRANT ALL ON `{mysql.name}`.* TO {name}")
    return name


def secure(url):
    """The host is spelt another way, since libmariadb 3.4 verifies no name for 127.0.0.1."""
    return url.replace("mysql:", "mysqls:").replace("127.0.0.1", "127.1")


if "mysql" in sql_flavors():

    def test_a_stock_mysql_that_requires_tls(start, certificates, connect, redis, start_worker):
        stock = ["--tls-version=TLSv1.2,TLSv1.3", "--require-secure-transport=ON"]
        server = start(SqlServer, flavor="mysql", arguments=stock)
        database, generated = server.database(), server.directory / "data/ca.pem"

        assert connect(database.url) is None
        assert connect(database.url, ca_file=generated) is None
        assert connect(secure(database.url), ca_file=generated) is None
        assert connect(database.url, mode="required") is None
        assert "insecure transport" in connect(database.url, mode="disabled")
        assert "SSL" in connect(secure(database.url))
        assert "SSL" in connect(secure(database.url), ca_file=generated, mode="verify_identity")
        assert "SSL" in connect(secure(database.url), ca_file=certificates.ca, mode="verify_ca")

        tally = Tally(database)
        start_worker(tally.config(redis={"url": redis.url}, streams=[STREAM]))
        tally.append(redis.client, STREAM, 200, padding=20_000)
        tally.wait_exact()


def test_the_name_is_verified_unless_that_is_turned_off(start, tmp_path, connect):
    misnamed = Certificates(tmp_path / "misnamed", names="DNS:other")
    url = secure(start(SqlServer, flavor=sql_flavors()[-1], tls=misnamed).database().url)

    assert "SSL" in connect(url, ca_file=misnamed.ca)
    assert connect(url, ca_file=misnamed.ca, mode="verify_ca") is None
    assert "needs tls.ca_file" in connect(url, mode="verify_ca")
    assert "verifies nothing" in connect(url, ca_file=misnamed.ca, mode="required")
    assert "require TLS" in connect(url, mode="preferred")


@pytest.mark.parametrize("mode", [None, "required", "verify_ca"])
def test_a_server_without_tls_is_never_sent_the_password_as_it_is(mysql, account, proxy, certificates, connect, mode):
    """An account's first login to MySQL carries its password: in the clear under TLS, or else encrypted."""
    link = proxy(mysql.port)
    sent = link.cut_before(b"first-secret")
    tls = {"mode": mode, "ca_file": certificates.ca if mode == "verify_ca" else None}

    error = connect(mysql.url_for(port=link.port, user=account, password="first-secret"), **tls)

    assert not sent.is_set()
    assert "SSL" in error if mode else error is None


def test_a_slow_login_is_not_repeated_before_every_request(mysql, redis, cachewarden):
    """Each connection logs in again from time to time, to see where the address leads."""
    create_products(mysql, 1)

    class SlowToGreet(Proxy):
        def _serve(self, client):
            time.sleep(1.2)
            super()._serve(client)

    with SlowToGreet(mysql.port) as link:
        config = {"mysql": {"url": mysql.url_for(port=link.port)}, "redis": {"url": redis.url}}
        cachewarden("warm", config=config | {"refresh": {"rules": [PRODUCT_RULE]}})
        assert link.connections <= 4


def test_a_rotated_password_needs_no_restart(mysql, account, redis, proxy, tmp_path, start_worker):
    tally, link, file = Tally(mysql), proxy(mysql.port), tmp_path / "password"
    create_products(mysql, 3)
    file.write_text("first-secret\n")
    config = tally.config(redis={"url": redis.url}, streams=[STREAM])
    config["mysql"] = {"url": f"mysql://{account}@127.0.0.1:{link.port}/{mysql.name}", "password_file": file}
    worker = start_worker(config | {"refresh": {"rules": [PRODUCT_RULE | {"every": "200ms"}]}})
    wait_until(lambda: redis.client.exists("product:1"), "a first refresh")

    mysql.execute(f"ALTER USER {account} IDENTIFIED BY 'second-secret'")
    link.drop()
    tally.append(redis.client, STREAM, 20)
    worker.wait_log("write_behind: mysql .*Access denied")
    worker.wait_log("refresh.*Access denied")
    file.write_text("second-secret\n")

    tally.wait_exact()
    worker.wait_log("works again")
    assert "-secret" not in worker.log
