"""Every workload, in the order of running."""

from bench import (
    commands,
    commit_path,
    groups,
    invalidation,
    latency,
    lists,
    lookups,
    mixed_feed,
    python_client,
    read_path,
    resources,
    spring,
    writes,
)

WORKLOADS = {
    workload.name: workload
    for workload in [
        *mixed_feed.WORKLOADS,
        *invalidation.COMPARED,
        *latency.WORKLOADS,
        *writes.COMPARED,
        *groups.WORKLOADS,
        *resources.WORKLOADS,
        *invalidation.ALONE,
        *writes.ALONE,
        *commands.WORKLOADS,
        *read_path.WORKLOADS,
        *spring.WORKLOADS,
        *python_client.WORKLOADS,
        *commit_path.WORKLOADS,
        *lookups.WORKLOADS,
        *lists.WORKLOADS,
    ]
}
QUICK = ["debezium", "latency-20000", "zipf", "hot", "idle"]
