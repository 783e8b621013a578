"""TLS and every SASL login, against the real broker."""

import json
import os
import re
import shlex
import sys
import time
from pathlib import Path

import pytest

from stack import Certificates, Kafka, KafkaServer
from stack.oauth import TokenEndpoint, token
from stack.paths import HAS_CONDA, ROOT, installed
from stack.process import run
from support import BINARY, wait_until
from support.library import Application
from support.shop import DemoShop

QUICK_STOP = {"shutdown_timeout": "5s"}


@pytest.fixture(scope="module")
def secure_broker(certificates):
    with KafkaServer(tls=certificates, properties={"listener.name.ssl.ssl.client.auth": "required"}) as broker:
        yield broker


@pytest.fixture
def secure_shop(secure_broker, redis, mysql):
    kafka = Kafka(secure_broker.brokers)
    yield DemoShop(kafka, redis, mysql)
    kafka.disconnect()


@pytest.fixture
def secure_config(secure_broker, secure_shop, certificates):
    def config(protocol, section=None, **properties):
        """`section` has more of the `kafka` section, and takes the place of the PLAIN login."""
        properties = {"security_protocol": protocol, "ssl_ca_location": certificates.ca, **properties}
        if "SASL" in protocol and section is None:
            login = {"sasl_mechanism": "PLAIN", "sasl_username": KafkaServer.USER}
            properties = login | {"sasl_password": KafkaServer.PASSWORD} | properties
        settings = secure_shop.kafka.settings(**properties) | {"brokers": secure_broker.listeners[protocol]}
        return secure_shop.config(settings | (section or {}))

    return config


@pytest.mark.parametrize("protocol", ["SSL", "SASL_SSL", "SASL_PLAINTEXT"])
def test_both_halves_and_the_producers_log_in(secure_shop, secure_config, certificates, start_worker, protocol):
    identity = {"ssl_certificate_location": certificates.client_cert, "ssl_key_location": certificates.client_key}
    worker = start_worker(secure_config(protocol, **(identity if protocol == "SSL" else {})))
    secure_shop.redis.client.set("product:42", "old")

    worker.run("delete", "product:42")
    worker.run("write", stdin=json.dumps(secure_shop.view()))
    secure_shop.kafka.produce(secure_shop.deletes, "{broken")

    secure_shop.wait_evicted("product:42")
    secure_shop.wait_views({"/tea": 1})
    assert secure_shop.kafka.consume(f"{secure_shop.kafka.group}.dead-letters", at_least=1)
    assert KafkaServer.PASSWORD not in worker.log + worker.get("/status")[1]


@pytest.mark.parametrize("fault", ["password", "authority"])
def test_a_refused_login_is_explained_and_consumes_nothing(secure_shop, secure_config, start_worker, tmp_path, fault):
    wrong, explanation = {
        "password": ({"sasl_password": "not-the-password"}, r"(?i)authentication"),
        "authority": ({"ssl_ca_location": Certificates(tmp_path / "stranger").ca}, r"(?i)certificate"),
    }[fault]
    secure_shop.redis.client.set("product:42", "old")
    secure_shop.kafka.produce(secure_shop.deletes, "product:42")

    worker = start_worker(secure_config("SASL_SSL", **wrong) | QUICK_STOP, wait=False)

    worker.wait_log(explanation)
    assert worker.get("/readyz")[0] == 503
    assert secure_shop.redis.client.exists("product:42")
    assert "not-the-password" not in worker.log + worker.get("/status")[1]


def test_a_new_password_in_the_file_is_used_without_a_restart(secure_shop, secure_config, start_worker, tmp_path):
    file = tmp_path / "password"
    file.write_text("the-old-password\n")
    login = {"sasl_mechanism": "PLAIN", "sasl_username": KafkaServer.USER}
    worker = start_worker(secure_config("SASL_SSL", {"password_file": file}, **login), wait=False)
    worker.wait_log("authentication")

    file.write_text(KafkaServer.PASSWORD + "\n")

    secure_shop.assert_both_halves_work()
    assert "refused the login" in worker.log and worker.metric("kafka_login_failures_total") > 0
    assert KafkaServer.PASSWORD not in worker.log


@pytest.fixture(params=["as built", *(["current"] if HAS_CONDA else [])])
def libraries(request):
    """The environment in which the worker runs on its own librdkafka, or on the one that the image has."""
    return {"LD_LIBRARY_PATH": str(installed("conda/librdkafka/lib", "test"))} if request.param == "current" else {}


def ask_librdkafka(environment, expression):
    """Asked in a new process, since this one has other builds of the libraries that it needs."""
    path = re.search(r"librdkafka\S* => (\S+)", run(["ldd", BINARY], env=os.environ | environment))[1]
    return run([sys.executable, "-S", "-c", f"import ctypes; library = ctypes.CDLL({path!r}); print({expression})"])


def test_scram_logs_in_or_the_old_librdkafka_is_named(secure_shop, secure_config, start_worker, libraries):
    config = secure_config("SASL_SSL", sasl_mechanism="SCRAM-SHA-512") | QUICK_STOP
    worker = start_worker(config, wait=False, env=libraries).wait_healthy()

    if int(ask_librdkafka(libraries, "library.rd_kafka_version()")) >= 0x02060100:
        secure_shop.assert_both_halves_work()
    else:
        worker.wait_log("too old for SCRAM on Kafka 4")
        assert worker.get("/readyz")[0] == 503
        assert "too old for SCRAM on Kafka 4" in worker.run("check", expect=1).stdout


def test_oidc_logs_in_or_is_refused_by_name(secure_shop, secure_config, start_worker, cachewarden, libraries):
    with TokenEndpoint() as endpoint:

        def config(secret):
            oidc = {"method": "oidc", "client_id": endpoint.CLIENT, "client_secret": secret}
            oidc |= {"token_endpoint_url": endpoint.url}
            properties = {f"sasl_oauthbearer_{name}": value for name, value in oidc.items()}
            return secure_config("SASL_SSL", {}, sasl_mechanism="OAUTHBEARER", **properties)

        if "True" not in ask_librdkafka(libraries, "hasattr(library, 'curl_easy_init')"):
            for command in ("check", "run"):
                said = cachewarden(command, config=config(endpoint.SECRET), env=libraries, expect=2).stderr
                assert "built without OIDC" in said and "token_command" in said
            return
        worker = start_worker(config(endpoint.SECRET), env=libraries)
        secure_shop.assert_both_halves_work()
        worker.run("delete", "key")
        worker.run("check")
        refusal = cachewarden("check", config=config("wrong-secret"), env=libraries, expect=1).stdout
    assert "invalid_client" in refusal and "correct the sasl.oauthbearer properties" in refusal
    assert not any(secret in worker.log for secret in (*endpoint.issued, endpoint.SECRET))


def test_a_token_command_serves_every_client_past_each_expiry(
    secure_shop, secure_config, start_worker, mysql, tmp_path, libraries
):
    with TokenEndpoint(seconds=8) as endpoint:
        account = f"{endpoint.CLIENT}:{endpoint.SECRET}"
        command = f"curl -fsS --noproxy '*' -u {account} -d grant_type=client_credentials {endpoint.url}"
        config = secure_config("SASL_SSL", {"token_command": f"env -u LD_LIBRARY_PATH {command}"})
        worker = start_worker(config | {"log": {"level": "debug"}}, env=libraries)
        started = time.time()
        settings = {"redis": config["redis"], "kafka": config["kafka"], "write_topic": secure_shop.writes}
        with Application(tmp_path / "application", mysql, settings) as application:
            view = json.dumps(secure_shop.view("/library") | {"table": f"{mysql.name}.page_views"})
            assert application.call("send_writes", messages=[view]) == "ok"
            wait_until(lambda: time.time() > started + 10, "the first tokens to expire")
            assert application.call("send_writes", messages=[view]) == "ok"

        secure_shop.redis.client.set("product:42", "old")
        worker.run("delete", "product:42")
        secure_shop.kafka.produce(secure_shop.deletes, "{broken")
        secure_shop.wait_evicted("product:42")
        secure_shop.wait_views({"/library": 2})
        assert secure_shop.kafka.consume(f"{secure_shop.kafka.group}.dead-letters", at_least=1)
        said = worker.run("check").stdout + worker.run("dead-letters", "list").stdout + worker.get("/status")[1]
        worker.stop()
    assert not any(secret in worker.log + said for secret in (*endpoint.issued, endpoint.SECRET))


@pytest.mark.parametrize(
    ("script", "explanation"),
    [
        ("echo $TOKEN; echo $TOKEN >&2; exit 3", "exited with status 3"),
        ("echo Your token is $TOKEN", "must print one token"),
        ("yes $TOKEN", "printed more than"),
        ("echo $TOKEN; sleep 600 & echo $! > child; wait", "did not finish within 10 s"),
        ("echo $FOREIGN", "get a token that the brokers accept"),
    ],
)
def test_check_says_what_is_wrong_with_a_token_command(secure_config, cachewarden, tmp_path, script, explanation):
    tokens = {"TOKEN": token(), "FOREIGN": token(scope="another-service")}
    config = secure_config("SASL_SSL", {"token_command": shlex.join(["sh", "-c", script])})

    result = cachewarden("check", config=config, env=tokens, expect=1)

    assert explanation in result.stdout
    assert not any(secret in result.stdout + result.stderr for secret in tokens.values())
    if "child" in script:
        state = Path(f"/proc/{(tmp_path / 'child').read_text().strip()}/stat")
        wait_until(lambda: not state.exists() or ") Z " in state.read_text(), "the command's child to be killed")


def test_the_worker_waits_for_a_failing_token_command(secure_shop, secure_config, start_worker, mysql, tmp_path):
    config = secure_config("SASL_SSL", {"token_command": shlex.join(["cat", str(tmp_path / "token")])})
    worker = start_worker(config, wait=False)
    worker.wait_log("token_command gave no token: it exited with status 1")
    settings = {"redis": config["redis"], "kafka": config["kafka"], "delete_topic": secure_shop.deletes}
    with Application(tmp_path / "application", mysql, settings | {"send_timeout": "2s"}) as application:
        wait_until(lambda: "gave no token" in application.call("send_delete", messages=["key"]), "the cause")

    (tmp_path / "token").write_text(token())

    secure_shop.assert_both_halves_work()


@pytest.mark.parametrize(
    ("section", "properties", "explanation"),
    [
        ({}, {"sasl.mechanism": "AWS_MSK_IAM"}, "for Java clients only"),
        ({}, {"sasl.mechanism": "OAUTHBEARER"}, "OAUTHBEARER needs a token"),
        ({"token_command": "true"}, {"sasl.mechanism": "PLAIN"}, "ask for another login"),
        ({"token_command": "true"}, {"security.protocol": "SSL"}, "needs security.protocol"),
        ({"token_command": "echo 'open"}, {}, "every quote closed"),
        ({"token_command": "cat response | jq -r .access_token"}, {}, "no shell runs it"),
        ({"token_command": "KEY=a-secret get-token"}, {}, "no shell runs it"),
    ],
)
def test_a_login_that_cannot_work_is_refused_at_once(cachewarden, section, properties, explanation):
    kafka = {"brokers": "127.0.0.1:1", "properties": {"security.protocol": "SASL_SSL"} | properties} | section
    config = {"kafka": kafka, "redis": {"url": "redis://127.0.0.1:1"}, "invalidate": {"message_topics": ["deletes"]}}
    said = cachewarden("run", config=config, expect=2, timeout=30).stderr
    assert explanation in said and "a-secret" not in said


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_torture_the_images_package_logs_in_with_scram(secure_shop, secure_config, start_worker, tmp_path):
    """What the Dockerfile does, without a container engine."""
    libraries = installed("conda/librdkafka", "librdkafka")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    run([ROOT / "deploy/image/build.sh", libraries, tmp_path / "build"], env=environment)
    [package] = tmp_path.glob("build/cachewarden_*.deb")
    run(["dpkg-deb", "--extract", package, tmp_path / "root"])

    config = secure_config("SASL_SSL", sasl_mechanism="SCRAM-SHA-512")
    worker = start_worker(config, binary=tmp_path / "root/usr/bin/cachewarden")

    secure_shop.assert_both_halves_work()
    assert f"{libraries}/lib/librdkafka.so" in Path(f"/proc/{worker.pid}/maps").read_text()
