# Each alert has an entry in docs/runbook.md. They assume that the scrape job is called cachewarden.
# "unless ... offset" catches a counter that rose before its first scrape, as for a fault found at start-up.
# The worker waits `alert_after` before it reports a problem, and no alert on stalled work waits more than 30 s here. So with
# scrapes and evaluations every 15 s, each fires within about a minute.
groups:
  - name: cachewarden-service
    rules:
      - alert: CachewardenDown
        expr: up{job="cachewarden"} == 0 or absent(up{job="cachewarden"})
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The worker {{ $labels.instance }} doesn't answer"
          runbook: docs/runbook.md#cachewardendown
      - alert: CachewardenNotReady
        expr: cachewarden_ready == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.part }} on {{ $labels.instance }} is not ready"
          runbook: docs/runbook.md#cachewardennotready
      - alert: CachewardenServerDown
        expr: cachewarden_server_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.part }} on {{ $labels.instance }} can't use {{ $labels.kind }} at {{ $labels.address }}"
          runbook: docs/runbook.md#cachewardenserverdown
      - alert: CachewardenProblem
        expr: cachewarden_problem{kind!~"deletes_overdue|writes_overdue"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.kind }} for {{ $labels.subject }}"
          runbook: docs/runbook.md#cachewardenproblem
      - alert: CachewardenKafkaLoginFailing
        expr: >-
          increase(cachewarden_kafka_login_failures_total[15m]) > 0
          or (cachewarden_kafka_login_failures_total > 0 unless cachewarden_kafka_login_failures_total offset 15m)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't log in to Kafka"
          runbook: docs/runbook.md#cachewardenkafkaloginfailing
      - alert: CachewardenOutOfDescriptors
        expr: >-
          increase(cachewarden_descriptor_shortages_total[15m]) > 0
          or (cachewarden_descriptor_shortages_total > 0 unless cachewarden_descriptor_shortages_total offset 15m)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} ran out of file descriptors"
          runbook: docs/runbook.md#cachewardenoutofdescriptors
      - alert: CachewardenOutOfThreads
        expr: >-
          increase(cachewarden_thread_shortages_total[15m]) > 0
          or (cachewarden_thread_shortages_total > 0 unless cachewarden_thread_shortages_total offset 15m)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} could not start a thread"
          runbook: docs/runbook.md#cachewardenoutofthreads
      - alert: CachewardenReloadRefused
        expr: increase(cachewarden_reloads_total{result="refused"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new configuration"
          runbook: docs/runbook.md#cachewardenreloadrefused
  - name: cachewarden-invalidation
    rules:
      - alert: CachewardenInvalidationBehind
        expr: cachewarden_problem{kind="deletes_overdue"} == 1
        labels: {severity: critical}
        annotations:
          summary: "Deletes on {{ $labels.instance }} are overdue"
          runbook: docs/runbook.md#cachewardeninvalidationbehind
      - alert: CachewardenInvalidationBufferFull
        expr: cachewarden_invalidate_buffer_ratio > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The buffer of deletes on {{ $labels.instance }} is nearly full"
          runbook: docs/runbook.md#cachewardeninvalidationbufferfull
      - alert: CachewardenInvalidationGap
        expr: >-
          increase(cachewarden_invalidate_gap_messages_total[15m]) > 0
          or (cachewarden_invalidate_gap_messages_total > 0 unless cachewarden_invalidate_gap_messages_total offset 15m)
        labels: {severity: critical}
        annotations:
          summary: "Kafka dropped invalidations before {{ $labels.instance }} read them"
          runbook: docs/runbook.md#cachewardeninvalidationgap
      - alert: CachewardenBinlogGap
        expr: >-
          increase(cachewarden_invalidate_binlog_gaps_total[15m]) > 0
          or (cachewarden_invalidate_binlog_gaps_total > 0 unless cachewarden_invalidate_binlog_gaps_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not tell from the binlog which rows changed"
          runbook: docs/runbook.md#cachewardenbinloggap
      # An instance that stands by reports 0, so only the whole job counts.
      - alert: CachewardenBinlogNotRead
        expr: max by (job) (cachewarden_invalidate_binlog_reading) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "No instance reads the binlog"
          runbook: docs/runbook.md#cachewardenbinlognotread
      - alert: CachewardenInvalidationDeadLetters
        expr: >-
          increase(cachewarden_invalidate_dead_letters_total[15m]) > 0
          or (cachewarden_invalidate_dead_letters_total > 0 unless cachewarden_invalidate_dead_letters_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not carry out some invalidations"
          runbook: docs/runbook.md#cachewardeninvalidationdeadletters
      - alert: CachewardenChangesHidden
        expr: >-
          increase(cachewarden_invalidate_hidden_changes_total[15m]) > 0
          or (cachewarden_invalidate_hidden_changes_total > 0 unless cachewarden_invalidate_hidden_changes_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "Change events did not identify every changed row ({{ $labels.kind }}), so keys may be stale"
          runbook: docs/runbook.md#cachewardenchangeshidden
      - alert: CachewardenTemplateSuspect
        expr: cachewarden_invalidate_template_suspect == 1
        labels: {severity: warning}
        annotations:
          summary: "The template {{ $labels.template }} of {{ $labels.rule }} has never found a key"
          runbook: docs/runbook.md#cachewardentemplatesuspect
      - alert: CachewardenSweepLeftKeys
        expr: >-
          increase(cachewarden_invalidate_sweep_left_keys_total[15m]) > 0
          or (cachewarden_invalidate_sweep_left_keys_total > 0 unless cachewarden_invalidate_sweep_left_keys_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "A sweep left keys that may belong to {{ $labels.rule }}"
          runbook: docs/runbook.md#cachewardensweepleftkeys
      - alert: CachewardenMarkerRefused
        expr: >-
          increase(cachewarden_invalidate_marker_failures_total[15m]) > 0
          or (cachewarden_invalidate_marker_failures_total > 0 unless cachewarden_invalidate_marker_failures_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "Redis refuses the failover marker key of {{ $labels.instance }}"
          runbook: docs/runbook.md#cachewardenmarkerrefused
      - alert: CachewardenReplicasLate
        expr: >-
          increase(cachewarden_invalidate_replica_overdue_total[15m]) > 0
          or (cachewarden_invalidate_replica_overdue_total > 0 unless cachewarden_invalidate_replica_overdue_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "A MySQL replica is more than max_replica_wait behind"
          runbook: docs/runbook.md#cachewardenreplicaslate
  - name: cachewarden-write-behind
    rules:
      - alert: CachewardenWritesBehind
        expr: cachewarden_problem{kind="writes_overdue"} == 1
        labels: {severity: critical}
        annotations:
          summary: "Writes on {{ $labels.instance }} are overdue"
          runbook: docs/runbook.md#cachewardenwritesbehind
      - alert: CachewardenWriteSourceStopped
        expr: cachewarden_write_sources_stopped > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "A partition or stream on {{ $labels.instance }} needs an operator"
          runbook: docs/runbook.md#cachewardenwritesourcestopped
      - alert: CachewardenWriteDeadLetters
        expr: >-
          increase(cachewarden_writes_total{outcome="dead_letter"}[15m]) > 0
          or (cachewarden_writes_total{outcome="dead_letter"} > 0 unless cachewarden_writes_total{outcome="dead_letter"} offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused some writes"
          runbook: docs/runbook.md#cachewardenwritedeadletters
      - alert: CachewardenWritesOutOfOrder
        expr: >-
          increase(cachewarden_writes_out_of_order_total[15m]) > 0
          or (cachewarden_writes_out_of_order_total > 0 unless cachewarden_writes_out_of_order_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found writes in its WAL that Kafka or Redis had lost"
          runbook: docs/runbook.md#cachewardenwritesoutoforder
      - alert: CachewardenWalFull
        expr: cachewarden_wal_full == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The WAL of {{ $labels.instance }} is full, so it reads no writes"
          runbook: docs/runbook.md#cachewardenwalfull
      - alert: CachewardenWalFailing
        expr: >-
          increase(cachewarden_wal_failures_total[15m]) > 0
          or (cachewarden_wal_failures_total > 0 unless cachewarden_wal_failures_total offset 15m)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't write its WAL"
          runbook: docs/runbook.md#cachewardenwalfailing
      - alert: CachewardenWalDamaged
        expr: >-
          increase(cachewarden_wal_damage_total[15m]) > 0
          or (cachewarden_wal_damage_total > 0 unless cachewarden_wal_damage_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "The WAL of {{ $labels.instance }} is damaged"
          runbook: docs/runbook.md#cachewardenwaldamaged
      - alert: CachewardenCheckpointFell
        expr: >-
          increase(cachewarden_checkpoint_falls_total[15m]) > 0
          or (cachewarden_checkpoint_falls_total > 0 unless cachewarden_checkpoint_falls_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "MySQL lost committed writes, as after a failover"
          runbook: docs/runbook.md#cachewardencheckpointfell
      - alert: CachewardenStreamRolledBack
        expr: >-
          increase(cachewarden_stream_rollbacks_total[15m]) > 0
          or (cachewarden_stream_rollbacks_total > 0 unless cachewarden_stream_rollbacks_total offset 15m)
        labels: {severity: critical}
        annotations:
          summary: "Redis lost the end of a write stream"
          runbook: docs/runbook.md#cachewardenstreamrolledback
  - name: cachewarden-read-path
    rules:
      - alert: CachewardenHitRateLow
        expr: max by (job, node) (cachewarden_redis_hit_ratio) < 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Redis at {{ $labels.node }} hits only {{ $value | humanizePercentage }} of look-ups"
          runbook: docs/runbook.md#cachewardenhitratelow
      - alert: CachewardenRedisMemoryHigh
        expr: max by (job, node) (cachewarden_redis_memory_ratio) > 0.75
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Redis at {{ $labels.node }} uses {{ $value | humanizePercentage }} of maxmemory"
          runbook: docs/runbook.md#cachewardenredismemoryhigh
      - alert: CachewardenRedisFragmented
        expr: >-
          max by (job, node) (cachewarden_redis_fragmentation_ratio) > 1.5
          and max by (job, node) (cachewarden_redis_fragmentation_bytes) > 64e6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Redis at {{ $labels.node }} holds far more memory than it uses"
          runbook: docs/runbook.md#cachewardenredisfragmented
      - alert: CachewardenKeysStale
        expr: max by (job, rule) (cachewarden_audit_stale_ratio) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the keys of {{ $labels.rule }} differ from MySQL"
          runbook: docs/runbook.md#cachewardenkeysstale
      - alert: CachewardenBloomFilterUntrusted
        expr: max by (job, filter) (cachewarden_bloom_trusted) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The Bloom filter {{ $labels.filter }} answers maybe to everything"
          runbook: docs/runbook.md#cachewardenbloomfilteruntrusted
      - alert: CachewardenRefreshFailing
        expr: >-
          increase(cachewarden_refresh_keys_total{result="failed"}[15m]) > 0
          or increase(cachewarden_refresh_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not reloading some hot keys"
          runbook: docs/runbook.md#cachewardenrefreshfailing
