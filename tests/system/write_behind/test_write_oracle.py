"""Rows and dead letters equal those from one transaction per message, however the messages fall into batches."""

import os

import pytest

from support.write_oracle import BatchWriter, Oracle, dead_letter_reasons, encode, read_cells, write_config
from support.write_workloads import WORKLOADS, random_writes

# Rows are compared after each round, so that a later write can't cover a wrong one up.
ROUND = 120
ALL_TABLES = [table for tables in WORKLOADS.values() for table in tables]


def create_tables(database, tables):
    for table in tables:
        database.execute(f"CREATE TABLE {table.name} ({table.columns})", *table.after)


def start_round(tables, *databases):
    for database in databases:
        database.execute(*(statement for table in tables for statement in table.each_round))


def set_up(new_database, flavor, tables):
    expected, actual = new_database(flavor), new_database(flavor)
    create_tables(expected, tables)
    create_tables(actual, tables)
    versions = {table.name: table.settings["version_column"] for table in tables if "version_column" in table.settings}
    return expected, actual, Oracle(expected, versions), [{"table": table.name, **table.settings} for table in tables]


def compare_with_oracle(new_database, flavor, cachewarden, tables, seed, batch_sizes):
    expected, actual, oracle, entries = set_up(new_database, flavor, tables)
    writer = BatchWriter(cachewarden, actual, entries)
    for number, batch_size in enumerate(batch_sizes):
        messages = random_writes(tables, seed * 1000 + number, max(ROUND, batch_size))
        start_round(tables, expected, actual)
        refused = oracle.apply(messages)

        reasons = writer.apply(messages, batch_size)

        differing = {index: (messages[index], reasons.get(index)) for index in set(refused) ^ set(reasons)}
        assert not differing, f"seed {seed}, round {number}"
        assert read_cells(actual) == read_cells(expected), f"seed {seed}, round {number}"


@pytest.mark.parametrize("workload", WORKLOADS)
def test_random_writes_match_the_oracle(new_database, flavor, cachewarden, workload):
    compare_with_oracle(new_database, flavor, cachewarden, WORKLOADS[workload], 1, [120, 7, 40, 1, 120, 20, 400])


def compare_service_with_oracle(new_database, flavor, kafka, start_worker, tables, rounds):
    expected, actual, oracle, entries = set_up(new_database, flavor, tables)
    config = write_config(actual, entries, kafka)
    worker = start_worker(config)
    refused, sent = [], 0
    for messages in rounds:
        start_round(tables, expected, actual)
        kafka.produce(config["write_behind"]["topics"][0], *map(encode, messages))
        refused += [sent + index for index in oracle.apply(messages)]
        sent += len(messages)
        worker.wait_metric("writes_total", sent)

        assert list(dead_letter_reasons(actual)) == refused
        assert read_cells(actual) == read_cells(expected)
    assert worker.metric("writes_total", outcome="dead_letter") == len(refused)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_service_matches_the_oracle(new_database, flavor, kafka, start_worker, workload):
    tables = WORKLOADS[workload]
    rounds = [random_writes(tables, 5000 + number, size) for number, size in enumerate([ROUND, 7, 40, 400])]
    compare_service_with_oracle(new_database, flavor, kafka, start_worker, tables, rounds)


def test_the_service_matches_the_oracle_on_every_table_at_once(new_database, flavor, kafka, start_worker):
    rounds = [random_writes(ALL_TABLES, 3, 2500)]
    compare_service_with_oracle(new_database, flavor, kafka, start_worker, ALL_TABLES, rounds)


def test_the_service_matches_the_oracle_where_other_tables_follow(new_database, flavor, kafka, start_worker):
    groups = [WORKLOADS[name] for name in ("mixed_actions", "loose_references", "cycle", "family", "generated_ids")]
    rounds = [random_writes(tables, seed, 60) for seed in range(4) for tables in groups]
    tables = [table for group in groups for table in group]
    compare_service_with_oracle(new_database, flavor, kafka, start_worker, tables, rounds)


@pytest.mark.soak
@pytest.mark.parametrize("workload", [*WORKLOADS, "all"])
def test_torture_random_writes_match_the_oracle(new_database, flavor, cachewarden, workload):
    tables = WORKLOADS.get(workload, ALL_TABLES)
    seed = int(os.environ.get("TORTURE_SEED", "2"))
    compare_with_oracle(new_database, flavor, cachewarden, tables, seed, [120, 7, 40, 120, 20, 400] * 10)


@pytest.mark.soak
@pytest.mark.parametrize("workload", WORKLOADS)
def test_torture_the_service_matches_the_oracle(new_database, flavor, kafka, start_worker, workload):
    seed, tables = int(os.environ.get("TORTURE_SEED", "2")), WORKLOADS[workload]
    rounds = (random_writes(tables, seed * 1000 + number, [10, 40, 200][number % 3]) for number in range(45))
    compare_service_with_oracle(new_database, flavor, kafka, start_worker, tables, rounds)
