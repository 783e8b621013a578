"""The metrics, the alert rules and the dashboard, against Prometheus's own tools."""

import json
import re
import urllib.parse
import urllib.request

import yaml

from stack import SqlServer, free_port, wait_until
from stack.paths import ROOT, installed
from stack.process import Server, run
from support.binlog import BinlogShop

ALERTS = ROOT / "deploy/prometheus/alerts.yaml"
DASHBOARD = json.loads((ROOT / "deploy/grafana/cachewarden.json").read_text())


class Prometheus(Server):
    def __init__(self, directory, targets):
        super().__init__("prometheus", directory)
        self.address = f"127.0.0.1:{free_port()}"
        job = {"job_name": "cachewarden", "scrape_interval": "500ms", "static_configs": [{"targets": targets}]}
        (directory / "prometheus.yml").write_text(yaml.dump({"rule_files": [str(ALERTS)], "scrape_configs": [job]}))

    def command(self):
        return [
            installed("bin/prometheus", "test"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",  # Debian's default is outside the working directory, and has earlier runs
            f"--web.listen-address={self.address}",
        ]

    def is_ready(self):
        return "Server is ready" in self.log

    def query(self, expression):
        url = f"http://{self.address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
            return [sample for sample in json.load(answer)["data"]["result"] if sample["value"][1] != "NaN"]


def alerts():
    return [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]


def panel_queries():
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    return {query.replace("$instance", ".*").replace("$__rate_interval", "1m") for query in queries}


def test_each_alert_fires_when_it_should():
    scenarios = ALERTS.with_name("alerts.test.yaml")
    run([installed("bin/promtool", "test"), "test", "rules", scenarios])
    assert set(re.findall(r'alertname="(\w+)"', scenarios.read_text())) == {rule["alert"] for rule in alerts()}


def test_each_alert_has_a_runbook_entry_and_real_metrics(cachewarden):
    entries = re.findall(r"^### (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert entries == [rule["alert"] for rule in alerts()]
    labels = dict(
        re.findall(r"^\| `(\w+)` \| \w+ \| (.*?) \|", cachewarden("reference", "metrics").stdout, re.MULTILINE)
    )
    for rule in alerts():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"
        metrics = re.findall(r"cachewarden_(\w+)", rule["expr"])
        assert set(metrics) <= labels.keys()
        known = {"instance", "job", *(label for metric in metrics for label in labels[metric].split(", "))}
        used = re.findall(r'\$labels\.(\w+)|(\w+)="|by \(job, (\w+)\)', rule["expr"] + rule["annotations"]["summary"])
        assert {"".join(groups) for groups in used} <= known, rule["alert"]


def test_a_worker_with_every_part_feeds_every_panel(deployment, start_worker, start, tmp_path):
    cache = deployment.redis.client
    cache.config_set("maxmemory", "1gb")
    deployment.database.execute("INSERT INTO products VALUES (1, 'tea')")
    refresh = {"key": "product:{id}", "query": "SELECT id, name AS value FROM products", "ttl": "1h"}
    config = deployment.changed(
        "invalidate", rules=[{"table": "shop*.products", "name": 'a "b"\\\n', "keys": ["product:{id}"]}]
    )
    config |= {"doctor": {"every": "1s"}, "audit": {"every": "1s"}, "refresh": {"rules": [refresh]}}
    config["bloom"] = {"filters": [{"name": "products", "table": deployment.products, "column": "id"}]}
    worker = start_worker(config)
    prometheus = start(Prometheus, targets=[f"127.0.0.1:{worker.port}"])
    empty = {query for query in panel_queries() if "binlog" not in query}

    def every_query_has_data():
        deployment.shop.change([1])
        deployment.tally.produce(deployment.kafka, deployment.writes, 2)
        cache.mget(["product:1"] * 200)
        empty.difference_update([query for query in empty if prometheus.query(query)])
        assert not empty, empty
        return True

    wait_until(every_query_has_data, "the panels", interval=0.5, ignoring=(AssertionError,))

    assert prometheus.query("cachewarden_build_info")
    assert prometheus.query('ALERTS{alertstate="firing"}') == []
    (tmp_path / "metrics").write_text(worker.get("/metrics")[1])
    with (tmp_path / "metrics").open() as metrics:
        run([installed("bin/promtool", "test"), "check", "metrics"], stdin=metrics)
    assert {"audit", "bloom", "doctor", "refresh"} <= set(worker.run("status").stdout.splitlines())
    worker.run("check")


def test_a_reader_of_the_binlog_and_its_standby_alert_only_on_trouble(redis, start_worker, start):
    database = start(SqlServer).database("shop")  # on the shared server, other tests cause gaps
    shop = BinlogShop(database)
    config = shop.config(redis, rules=[{"table": "shop.products", "keys": ["product:{id}", "slug:{slug}"]}])
    workers = [start_worker(config), start_worker(config)]
    prometheus = start(Prometheus, targets=[f"127.0.0.1:{worker.port}" for worker in workers])

    def active_alerts():
        return {rule["alert"] for rule in alerts() if prometheus.query(rule["expr"])}

    shop.expect_deletes(redis.client, [1])
    wait_until(lambda: len(prometheus.query("cachewarden_invalidate_binlog_reading")) == 2, "both to be scraped")
    wait_until(lambda: all(prometheus.query(query) for query in panel_queries() if "binlog" in query), "the panels")
    assert prometheus.query("sum(cachewarden_invalidate_binlog_reading) == 1")
    wait_until(lambda: not active_alerts(), "no alert")  # a scrape can time out on a loaded machine

    database.execute("SET binlog_row_image = MINIMAL", "UPDATE products SET slug = 'new' WHERE id = 1")
    wait_until(lambda: active_alerts() == {"CachewardenChangesHidden"}, "the alert on a lost value")
    database.execute("SET binlog_format = STATEMENT", "UPDATE products SET price = 7 WHERE id = 1")
    wait_until(lambda: "CachewardenBinlogGap" in active_alerts(), "the alert on a gap")
