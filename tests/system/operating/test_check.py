"""`check` names each fault once, with its cause and how to mend it."""

import re

import pytest

from stack import Certificates, KafkaServer, RedisCluster, RedisServer, SqlServer, free_port, quickest_flavor
from support.service import Deployment


@pytest.fixture
def findings(cachewarden):
    """findings(config, level) gives the findings of that level, each as "message -> advice"."""

    def check(config, level="fault"):
        result = cachewarden("check", "--json", config=config, expect=None)
        report = result.json()
        assert result.returncode == (1 if report["faults"] else 0), result.stdout
        return [f"{one['message']} -> {one.get('advice')}" for one in report["findings"] if one["level"] == level]

    return check


def assert_found(found, *patterns):
    __tracebackhide__ = True
    assert len(found) == len(patterns), found
    for pattern in patterns:
        assert any(re.search(pattern, finding) for finding in found), (pattern, found)


def test_a_sound_deployment_passes_and_is_left_as_it_was(deployment, cachewarden, tmp_path):
    tables = deployment.database.query("SHOW TABLES")

    output = cachewarden("check", config=deployment.config).stdout

    assert re.findall(r"^\w+$", output, re.MULTILINE) == ["configuration", "servers", "invalidate", "write_behind"]
    assert re.findall(r"ok +(\w+) at \S+ answers", output) == ["Kafka", "Redis", "MySQL"]
    assert "\n0 faults, " in output
    assert deployment.database.query("SHOW TABLES") == tables
    assert deployment.redis.client.dbsize() == 0
    assert [path.name for path in tmp_path.glob("wal*")] == []


def test_a_bad_file_is_exit_2_in_either_form(cachewarden):
    config = "kafka:\n  brokerz: a\n"
    assert 'yaml:2: kafka: unknown setting "brokerz"' in cachewarden("check", config=config, expect=2).stderr
    report = cachewarden("check", "--json", config=config, expect=2).json()
    assert (report["ok"], report["findings"][0]["subject"]) == (False, "configuration")
    assert "nothing to do" in cachewarden("check", config="", expect=2).stderr
    assert "cannot read nowhere.yaml" in cachewarden("check", "-c", "nowhere.yaml", expect=2).stderr


@pytest.mark.parametrize("how", ["refusing", "frozen"])
def test_servers_that_are_away_are_reported_once_each(deployment, proxy, findings, how):
    link = proxy(deployment.redis.port)
    link.blackhole()
    port = link.port if how == "frozen" else free_port()
    config = deployment.changed("write_behind", streams=["writes"]) | {
        "kafka": {"brokers": f"127.0.0.1:{port}"},
        "redis": {"url": deployment.redis.url_for(port=port), "timeout": "10m"},
        "mysql": {"url": deployment.database.url_for(port=port), "connect_timeout": "10m", "timeout": "1h"},
    }
    cause = "Connection refused" if how == "refusing" else ""

    assert_found(findings(config), f"^Kafka .*{cause}.*-> start Kafka", f"^Redis .*{cause}", "^MySQL .*-> start MySQL")


def test_a_part_that_does_without_the_missing_server_is_still_examined(deployment, findings):
    config = deployment.changed("write_behind", tables=[{"table": "absent"}])
    config["redis"] = {"url": f"redis://127.0.0.1:{free_port()}"}
    assert_found(findings(config), "^Redis at", "absent does not exist")


def test_a_dead_cluster_node_is_named(kafka, start, findings):
    cluster = start(RedisCluster, replicas=0)
    config = {"kafka": kafka.settings(), "redis": cluster.settings(), "invalidate": {"message_topics": [kafka.topic()]}}
    assert findings(config) == []
    victim = cluster.primaries[-1]
    victim.kill()
    assert_found(findings(config), victim.address)


def test_wrong_passwords_and_a_wrong_database(deployment, start, findings):
    locked = start(RedisServer, password="the-right-one")
    config = deployment.config | {
        "redis": {"url": locked.url_for(password="a-wrong-one")},
        "mysql": {"url": deployment.database.url_for(password="a-wrong-one")},
    }
    assert_found(findings(config), "Redis.*WRONGPASS.*-> correct the user", "MySQL.*Access denied.*-> correct the user")
    config = config | {"redis": {"url": f"redis://{locked.address}"}, "mysql": {"url": f"{deployment.database.url}x"}}
    assert_found(findings(config), "Redis.*NOAUTH.*-> correct the user", "Unknown database.*-> create the database")
    ungranted = deployment.database.url_for(user=deployment.database.account())
    assert_found(
        findings(config | {"mysql": {"url": ungranted}}), "Redis.*NOAUTH", "error 1044.*-> check the database's name"
    )


def test_missing_topics_tables_and_columns(deployment, findings):
    rules = [{"table": deployment.products, "keys": ["p:{idd}"]}, {"table": "shop.nothing", "keys": ["n:{id}"]}]
    config = deployment.changed("invalidate", message_topics=[f"{deployment.kafka.group}.unmade"], rules=rules)
    tables = [{"table": "absent"}, {"table": "counters", "version_column": "edition"}]
    config["write_behind"] = {"topics": [f"{deployment.kafka.group}.unwritten"], "tables": tables}

    assert_found(
        findings(config),
        *("unmade", "unwritten", "no column idd -> did you mean id", "no table shop.nothing"),
        *("absent does not exist", "edition"),
    )
    assert not [topic for topic in deployment.kafka.topics() if topic.startswith(f"{deployment.kafka.group}.un")]


def test_missing_grants_in_mysql_and_redis(deployment, findings):
    database = deployment.database
    user = f"'{database.name}'@'%'"
    database.execute(
        f"CREATE USER {user} IDENTIFIED BY 'reader-secret'", f"GRANT SELECT ON {database.name}.* TO {user}"
    )
    config = deployment.config | {
        "mysql": {"url": database.url_for(user=database.name, password="reader-secret")},
        "redis": {"url": deployment.redis.add_user("reader", "reader-secret", "+@all", "-unlink", "~*")},
    }
    try:
        found = "\n".join(findings(config))
    finally:
        database.execute(f"DROP USER {user}")

    assert re.search(r"lacks INSERT, UPDATE, DELETE on \w+\.counters -> .*setup-sql", found)
    assert re.search(r"cachewarden_checkpoints is missing.*setup-sql", found)
    assert re.search(r"refuses a delete.*\+unlink", found)


def test_an_eviction_policy_that_endangers_a_stream(deployment, findings):
    config = deployment.changed("write_behind", streams=["writes"])
    deployment.redis.client.config_set("maxmemory", "100mb")
    assert findings(config) == []
    deployment.redis.client.config_set("maxmemory-policy", "allkeys-lru")
    assert_found(findings(config), "may evict the stream writes.*allkeys-lru")


def test_binlog_settings_cascades_and_certificates(kafka, start, certificates, tmp_path, findings):
    server = start(SqlServer, flavor=quickest_flavor(), tls=certificates)
    deployment = Deployment(kafka, start(RedisServer, tls=certificates), server.database())
    deployment.database.execute(
        "CREATE TABLE offers (id INT PRIMARY KEY, product INT, "
        "FOREIGN KEY (product) REFERENCES products (id) ON DELETE CASCADE)"
    )
    config = deployment.changed("invalidate", rules=[{"table": "*.offers", "keys": ["offer:{id}"]}])

    def trusting(authority):
        return config | {name: config[name] | {"tls": {"ca_file": authority}} for name in ("redis", "mysql")}

    stranger = Certificates(tmp_path / "stranger")
    assert_found(
        findings(trusting(stranger.ca)), "^Redis.*certificate.*-> .*ca_file", "^MySQL.*certificate.*-> .*ca_file"
    )
    is_told = any("cascades from" in note for note in findings(trusting(certificates.ca), "note"))
    logs_cascades = ("innodb_native_foreign_keys", "OFF") in server.query("SHOW VARIABLES")
    assert is_told != logs_cascades
    server.execute("SET GLOBAL binlog_format = 'MIXED', GLOBAL binlog_row_image = 'MINIMAL'")
    assert_found(findings(trusting(certificates.ca)), "-> set binlog_format=ROW", "-> set binlog_row_image=FULL")


def test_kafka_faults_have_their_real_cause(start, redis, certificates, tmp_path, findings):
    kafka = start(MisadvertisingKafka, tls=certificates)
    topic = kafka.topic()

    def config(listener, protocol=None, **properties):
        properties = {"security_protocol": protocol or listener, "ssl_ca_location": certificates.ca} | properties
        section = kafka.settings(**properties) | {"brokers": kafka.listeners[listener]}
        return {"kafka": section, "redis": {"url": redis.url}, "invalidate": {"message_topics": [topic]}}

    login = {"sasl_mechanism": "PLAIN", "sasl_username": kafka.USER, "sasl_password": kafka.PASSWORD}
    assert findings(config("SASL_SSL", **login)) == []
    wrong = findings(config("SASL_SSL", **login | {"sasl_password": "a-wrong-one"}))
    assert_found(wrong, "SASL authentication.*-> correct sasl")
    stranger = Certificates(tmp_path / "stranger")
    assert_found(findings(config("SSL", ssl_ca_location=stranger.ca)), "certificate verify failed.*-> set ssl.ca")
    assert_found(findings(config("SSL", ssl_ca_location="absent.pem")), "ssl.ca.location.*-> correct that property")
    assert_found(findings(config("SSL", "PLAINTEXT")), "-> set security.protocol")
    assert_found(findings(config("SASL_PLAINTEXT", **login)), "advertises a broker.*refused.*advertised.listeners")

    version = re.search(r"librdkafka (\d+)\.(\d+)\.(\d+)", "".join(findings(config("PLAINTEXT"), "ok"))).groups()
    expected = ["too old for SCRAM on Kafka 4"] if tuple(map(int, version)) < (2, 6, 1) else []
    assert_found(findings(config("SASL_SSL", **login | {"sasl_mechanism": "SCRAM-SHA-256"})), *expected)


class MisadvertisingKafka(KafkaServer):
    """Tells the clients of its SASL_PLAINTEXT listener to go to a closed port."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        advertised = self.listeners | {"SASL_PLAINTEXT": f"127.0.0.1:{free_port()}"}
        self.properties["advertised.listeners"] = ",".join(f"{name}://{at}" for name, at in advertised.items())
