"""Rights that the Kafka account lacks, and is given while the worker runs."""

import pytest
from confluent_kafka import admin

from stack import KafkaServer
from support import wait_until
from support.invalidation import Shop
from support.library import Application
from support.problems import wait_no_problem, wait_problem
from support.service import Deployment

AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
}


def binding(kind, resource, name, operation, permission):
    return kind(resource, name, admin.ResourcePatternType.LITERAL, "User:ANONYMOUS", "*", operation, permission)


def test_worker_and_library_send_once_a_read_only_account_may_write(
    request, start, redis, mysql, tmp_path, start_worker
):
    kafka = start(KafkaServer, properties=AUTHORIZER)
    shop = Shop(kafka)
    shop.send("{broken")
    cluster, topics = (admin.ResourceType.BROKER, "kafka-cluster"), (admin.ResourceType.TOPIC, "*")
    allowed = [(*what, admin.AclOperation.ALL, admin.AclPermissionType.ALLOW) for what in (cluster, topics)]
    denied = [
        (*cluster, admin.AclOperation.IDEMPOTENT_WRITE, admin.AclPermissionType.DENY),
        (*topics, admin.AclOperation.WRITE, admin.AclPermissionType.DENY),
    ]
    for created in kafka.admin.create_acls([binding(admin.AclBinding, *rule) for rule in allowed + denied]).values():
        created.result(60)
    worker = start_worker(shop.config(redis))
    worker.wait_log("commits are held back")
    assert shop.lag() == 1
    settings = {"redis": {"url": redis.url}, "kafka": kafka.settings(), "delete_topic": shop.messages}
    application = Application(tmp_path / "application", mysql, settings).__enter__()
    request.addfinalizer(lambda: application.__exit__(None, None, None))
    assert application.call("send_delete", messages=["key"]) != "ok"

    for deleted in kafka.admin.delete_acls([binding(admin.AclBindingFilter, *rule) for rule in denied]).values():
        deleted.result(60)

    wait_until(lambda: application.call("send_delete", messages=["key"]) == "ok", "the library to send")
    shop.wait_done()
    assert [letter["value"] for letter in shop.dead_letters(1)] == [b"{broken"]
    assert "authorization failed" in worker.log
    assert worker.log.count("commits are held back") == 1


@pytest.mark.soak
def test_torture_a_topic_that_may_not_be_read_is_named(start, redis, mysql, start_worker):
    kafka = start(KafkaServer, properties=AUTHORIZER)
    deployment = Deployment(kafka, redis, mysql)
    topics = {"invalidate": deployment.shop.changes, "write_behind": deployment.writes}
    worker = start_worker(deployment.config | {"alert_after": "2s"})
    everything = (admin.ResourceType.TOPIC, "*", admin.AclOperation.ALL, admin.AclPermissionType.ALLOW)

    for operation, kind in (("READ", "unreadable_partitions"), ("ALL", "refused_topic")):
        denial = (admin.AclOperation[operation], admin.AclPermissionType.DENY)
        denied = [(admin.ResourceType.TOPIC, topic, *denial) for topic in topics.values()]
        for created in kafka.admin.create_acls([binding(admin.AclBinding, *r) for r in [everything, *denied]]).values():
            created.result(60)
        for state in ("running", "restarted"):
            if state == "restarted":
                worker.restart(wait=False).wait_healthy()
            for half, topic in topics.items():
                wait_problem(worker, kind, topic, "authorization failed|may not describe")
                wait_until(lambda: worker.status()[half]["lag"] is None, "the lag to be unknown")  # noqa: B023
        for deleted in kafka.admin.delete_acls([binding(admin.AclBindingFilter, *rule) for rule in denied]).values():
            deleted.result(60)
        wait_no_problem(worker)
        deployment.exercise()


@pytest.mark.soak
def test_torture_check_names_a_change_topic_that_may_not_be_read(start, redis, cachewarden):
    shop = Shop(start(KafkaServer, properties=AUTHORIZER))
    shop.change([1])
    topic, acls = (admin.ResourceType.TOPIC, shop.changes), []
    for operation, permission in (("DESCRIBE", "ALLOW"), ("READ", "DENY")):
        acls.append(
            binding(admin.AclBinding, *topic, admin.AclOperation[operation], admin.AclPermissionType[permission])
        )
    for created in shop.kafka.admin.create_acls(acls).values():
        created.result(60)

    wait_until(
        lambda: "authorization failed" in cachewarden("check", config=shop.config(redis), expect=None).stdout,
        "check to name the refusal",
    )


@pytest.mark.soak
def test_torture_a_group_that_may_not_be_described_is_named(start, redis, start_worker):
    kafka = start(KafkaServer, properties=AUTHORIZER)
    shop, group = Shop(kafka), (admin.ResourceType.GROUP, f"{kafka.group}.invalidate")
    reading = (*group, admin.AclOperation.READ, admin.AclPermissionType.ALLOW)
    denial = (*group, admin.AclOperation.DESCRIBE, admin.AclPermissionType.DENY)
    for created in kafka.admin.create_acls([binding(admin.AclBinding, *reading)]).values():
        created.result(60)
    worker = start_worker(shop.config(redis))
    assert "use this Redis" in worker.run("check", expect=None).stdout, "the right to read includes describing"

    for created in kafka.admin.create_acls([binding(admin.AclBinding, *denial)]).values():
        created.result(60)

    wait_problem(worker, "members_uncompared", group[1], "may not describe the group", timeout=30)
    assert "may not describe the group" in worker.run("check", expect=None).stdout
    for deleted in kafka.admin.delete_acls([binding(admin.AclBindingFilter, *denial)]).values():
        deleted.result(60)
    wait_no_problem(worker)
