"""What can be checked of the container files without a container engine."""

import json
import re
from pathlib import Path

import yaml

from stack.paths import HAS_CONDA, ROOT, installed
from stack.process import run
from support import debezium_event

HOME = Path("/var/lib/cachewarden")


def assert_evicts_a_product(cachewarden, config, environment):
    event = json.dumps(debezium_event("shop.products", after={"id": 42}, schema=True))
    effects = cachewarden("explain", config=config, env=environment, stdin=event).json_lines()
    assert [effect["key"] for effect in effects] == ["product:42"]


def compose_services(*options):
    compose = installed("conda/compose/bin/docker-compose", "test") if HAS_CONDA else "docker-compose"
    return set(run([compose, *options, "config", "--services"], cwd=ROOT).split())


def test_the_compose_file_is_valid_and_configures_the_workers(cachewarden):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    assert compose_services() == {"cachewarden", "mysql", "redis"}
    assert compose_services("--profile", "kafka") == set(services)

    mounts = [volume.split(":")[0] for service in services.values() for volume in service.get("volumes", [])]
    assert all((ROOT / source).is_file() for source in mounts if source.startswith("./"))
    assert all("healthcheck" in service for name, service in services.items() if not name.startswith("create-"))
    alone, with_kafka = services["cachewarden"], services["cachewarden-kafka"]
    for worker in (alone, with_kafka):
        config = (ROOT / worker["volumes"][0].split(":")[0]).read_text()
        assert_evicts_a_product(cachewarden, config, worker["environment"])
    assert f"state:{HOME}" in alone["volumes"]
    assert f"wal:{Path(with_kafka['environment']['WAL_DIR']).parent}" in with_kafka["volumes"]


def test_the_working_directory_lasts_and_can_be_written():
    """The default state_dir and wal_dir are below it."""
    unit = (ROOT / "deploy/systemd/cachewarden.service.in").read_text().splitlines()
    assert {f"WorkingDirectory={HOME}", f"StateDirectory={HOME.name}"} <= set(unit)
    image = (ROOT / "Dockerfile").read_text().splitlines()
    assert {f"WORKDIR {HOME}", f"VOLUME {HOME}"} <= set(image)
    assert re.search(f"install -d .*-o cachewarden .*{HOME}$", (ROOT / "deploy/debian/postinst").read_text(), re.M)


def test_the_stateful_set_fits_its_configuration(cachewarden):
    manifests = yaml.safe_load_all((ROOT / "deploy/kubernetes/cachewarden.yaml").read_text())
    by_kind = {manifest["kind"]: manifest for manifest in manifests}
    text = by_kind["ConfigMap"]["data"]["cachewarden.yaml"]
    secret = {
        "KAFKA_BROKERS": "127.0.0.1:1",
        "REDIS_URL": "redis://127.0.0.1:1",
        "MYSQL_URL": "mysql://a@127.0.0.1:1/b",
    }
    assert_evicts_a_product(cachewarden, text, secret)

    config = yaml.safe_load(text)
    [container] = by_kind["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    assert config["http"]["listen"] == f"0.0.0.0:{container['ports'][0]['containerPort']}"
    assert {"name": "wal", "mountPath": str(Path(config["write_behind"]["wal_dir"]).parent)} in container[
        "volumeMounts"
    ]
    job = yaml.safe_load((ROOT / "deploy/kubernetes/replay-job.yaml.in").read_text())
    [replay] = job["spec"]["template"]["spec"]["containers"]
    assert all(replay[field] == container[field] for field in ("image", "envFrom", "volumeMounts"))
