"""Every workload, in the order of running."""

from bench import (
    commands,
    commit_path,
    groups,
    invalidation,
    latency,
    lists,
    lookups,
    many_partitions,
    mixed_feed,
    out_of_order,
    python_client,
    read_path,
    resources,
    spring,
    write_latency,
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
        *write_latency.WORKLOADS,
        *resources.WORKLOADS,
        *many_partitions.WORKLOADS,
        *invalidation.ALONE,
        *writes.ALONE,
        *out_of_order.WORKLOADS,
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
