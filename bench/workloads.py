"""Every workload, in the order of running."""

from bench import (
    commands,
    commit_path,
    invalidation,
    latency,
    lists,
    lookups,
    python_client,
    read_path,
    resources,
    spring,
    writes,
)

WORKLOADS = {
    workload.name: workload
    for workload in [
        *invalidation.COMPARED,
        *latency.WORKLOADS,
        *writes.COMPARED,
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
