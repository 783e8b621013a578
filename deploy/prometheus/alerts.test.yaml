# promtool test rules deploy/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 15s
tests:
  - name: each alert is quiet at its threshold, and fires past it
    interval: 1m
    input_series:
      - {series: 'up{job="cachewarden", instance="a"}', values: 1x30 0x30}
      - {series: 'cachewarden_ready{part="invalidate"}', values: 1x30 0x30}
      - {series: 'cachewarden_server_up{kind="redis"}', values: 1x30 0x30}
      - {series: 'cachewarden_problem{kind="silent_feed", subject="shop.products"}', values: _x31 1x30}
      - {series: 'cachewarden_reloads_total{result="refused"}', values: 0x30 1+1x30}
      - {series: 'cachewarden_problem{kind="deletes_overdue"}', values: _x31 1x30}
      - {series: 'cachewarden_invalidate_buffer_ratio', values: 0.9x30 0.91x30}
      - {series: 'cachewarden_invalidate_gap_messages_total', values: 0x30 1+1x30}
      - {series: 'cachewarden_invalidate_binlog_gaps_total', values: 0x30 1+1x30}
      - {series: 'cachewarden_invalidate_binlog_reading', values: 1x30 0x30}
      - {series: 'cachewarden_invalidate_dead_letters_total', values: 0x30 1+1x30}
      - {series: 'cachewarden_invalidate_hidden_changes_total{kind="statement"}', values: 0x30 1+1x30}
      - {series: 'cachewarden_invalidate_marker_failures_total', values: 0x30 1+1x30}
      - {series: 'cachewarden_invalidate_replica_overdue_total', values: 0x30 1+1x30}
      - {series: 'cachewarden_problem{kind="writes_overdue"}', values: _x31 1x30}
      - {series: 'cachewarden_write_sources_stopped', values: 0x30 1x30}
      - {series: 'cachewarden_writes_total{outcome="dead_letter"}', values: 0x30 1+1x30}
      - {series: 'cachewarden_wal_full', values: 0x30 1x30}
      - {series: 'cachewarden_wal_failures_total', values: 0x30 1+1x30}
      - {series: 'cachewarden_wal_damage_total', values: 0x30 1+1x30}
      - {series: 'cachewarden_checkpoint_falls_total', values: 0x30 1+1x30}
      - {series: 'cachewarden_stream_rollbacks_total', values: 0x30 1+1x30}
      - {series: 'cachewarden_kafka_login_failures_total', values: 0x30 1+1x30}
      - {series: 'cachewarden_descriptor_shortages_total', values: 0x30 1+1x30}
      - {series: 'cachewarden_thread_shortages_total', values: 0x30 1+1x30}
      - {series: 'cachewarden_invalidate_template_suspect{rule="r", template="t"}', values: 0x30 1x30}
      - {series: 'cachewarden_invalidate_sweep_left_keys_total{rule="r"}', values: 0x30 1+1x30}
      - {series: 'cachewarden_writes_out_of_order_total', values: 0x30 1+1x30}
      - {series: 'cachewarden_redis_hit_ratio{node="n"}', values: 0.85x30 0.84x30}
      - {series: 'cachewarden_redis_memory_ratio{node="n"}', values: 0.75x30 0.76x30}
      - {series: 'cachewarden_redis_fragmentation_ratio{node="n"}', values: 1.5x30 1.6x30}
      - {series: 'cachewarden_audit_stale_ratio{rule="r"}', values: 0x30 0.01x30}
      - {series: 'cachewarden_bloom_trusted{filter="f"}', values: 1x30 0x30}
      - {series: 'cachewarden_refresh_keys_total{result="failed"}', values: 0x30 1+1x30}
      - {series: 'cachewarden_redis_fragmentation_bytes{node="n"}', values: 65000000x61}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="CachewardenDown"}', value: 1}
          - {labels: '{alertname="CachewardenNotReady"}', value: 1}
          - {labels: '{alertname="CachewardenServerDown"}', value: 1}
          - {labels: '{alertname="CachewardenProblem"}', value: 1}
          - {labels: '{alertname="CachewardenKafkaLoginFailing"}', value: 1}
          - {labels: '{alertname="CachewardenOutOfDescriptors"}', value: 1}
          - {labels: '{alertname="CachewardenOutOfThreads"}', value: 1}
          - {labels: '{alertname="CachewardenReloadRefused"}', value: 1}
          - {labels: '{alertname="CachewardenInvalidationBehind"}', value: 1}
          - {labels: '{alertname="CachewardenInvalidationBufferFull"}', value: 1}
          - {labels: '{alertname="CachewardenInvalidationGap"}', value: 1}
          - {labels: '{alertname="CachewardenBinlogGap"}', value: 1}
          - {labels: '{alertname="CachewardenBinlogNotRead"}', value: 1}
          - {labels: '{alertname="CachewardenInvalidationDeadLetters"}', value: 1}
          - {labels: '{alertname="CachewardenChangesHidden"}', value: 1}
          - {labels: '{alertname="CachewardenTemplateSuspect"}', value: 1}
          - {labels: '{alertname="CachewardenSweepLeftKeys"}', value: 1}
          - {labels: '{alertname="CachewardenMarkerRefused"}', value: 1}
          - {labels: '{alertname="CachewardenReplicasLate"}', value: 1}
          - {labels: '{alertname="CachewardenWritesBehind"}', value: 1}
          - {labels: '{alertname="CachewardenWriteSourceStopped"}', value: 1}
          - {labels: '{alertname="CachewardenWriteDeadLetters"}', value: 1}
          - {labels: '{alertname="CachewardenWritesOutOfOrder"}', value: 1}
          - {labels: '{alertname="CachewardenWalFull"}', value: 1}
          - {labels: '{alertname="CachewardenWalFailing"}', value: 1}
          - {labels: '{alertname="CachewardenWalDamaged"}', value: 1}
          - {labels: '{alertname="CachewardenCheckpointFell"}', value: 1}
          - {labels: '{alertname="CachewardenStreamRolledBack"}', value: 1}
          - {labels: '{alertname="CachewardenHitRateLow"}', value: 1}
          - {labels: '{alertname="CachewardenRedisMemoryHigh"}', value: 1}
          - {labels: '{alertname="CachewardenRedisFragmented"}', value: 1}
          - {labels: '{alertname="CachewardenKeysStale"}', value: 1}
          - {labels: '{alertname="CachewardenBloomFilterUntrusted"}', value: 1}
          - {labels: '{alertname="CachewardenRefreshFailing"}', value: 1}

  - name: a blip, a small Redis, a filter kept elsewhere and ordinary work fire nothing
    interval: 1m
    input_series:
      - {series: 'up{job="cachewarden", instance="a"}', values: 1x29 0}
      - {series: 'cachewarden_server_up{kind="redis"}', values: 1x29 0}
      - {series: 'cachewarden_invalidate_oldest_pending_seconds', values: 600x30}
      - {series: 'cachewarden_redis_fragmentation_ratio{node="n"}', values: 9x30}
      - {series: 'cachewarden_redis_fragmentation_bytes{node="n"}', values: 8000000x30}
      - {series: 'cachewarden_bloom_trusted{filter="f", instance="a"}', values: 0x30}
      - {series: 'cachewarden_bloom_trusted{filter="f", instance="b"}', values: 1x30}
      - {series: 'cachewarden_writes_total{outcome="applied"}', values: 0+100x30}
      - {series: 'cachewarden_reloads_total{result="applied"}', values: 0+1x30}
    promql_expr_test:
      - {expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 30m, exp_samples: []}

  - name: a gap found before the first scrape fires, and later ends
    interval: 1m
    input_series:
      - {series: 'up{job="cachewarden", instance="a"}', values: 1x30}
      - {series: 'cachewarden_invalidate_gap_messages_total{instance="a"}', values: 500x30}
    alert_rule_test:
      - alertname: CachewardenInvalidationGap
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Kafka dropped invalidations before a read them
              runbook: docs/runbook.md#cachewardeninvalidationgap
      - {alertname: CachewardenInvalidationGap, eval_time: 30m, exp_alerts: []}

  - name: a restart fires nothing, and an outage fires within a minute
    interval: 15s
    input_series:
      - {series: 'up{job="cachewarden", instance="a"}', values: 1 0 0 1x9 0x9}
      - {series: 'cachewarden_ready{part="invalidate"}', values: 1 stale _ 0 1x8 0x9}
      - {series: 'cachewarden_server_up{kind="redis"}', values: 1 stale _ 0 1x8 0x9}
      - {series: 'cachewarden_write_sources_stopped', values: 0x12 1x9}
      - {series: 'cachewarden_wal_full', values: 0x12 1x9}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[3m])', eval_time: 3m, exp_samples: []}
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 3m45s, exp_samples: [{labels: '{}', value: 5}]}

  - name: a standby, a takeover and a burst in the binlog fire nothing
    interval: 15s
    input_series:
      - {series: 'up{job="cachewarden", instance="a"}', values: 1x40}
      - {series: 'cachewarden_invalidate_binlog_reading{job="cachewarden", instance="a"}', values: 1x19 0x20}
      - {series: 'cachewarden_invalidate_binlog_reading{job="cachewarden", instance="b"}', values: 0x20 1x19}
      - {series: 'cachewarden_invalidate_binlog_lag_bytes{job="cachewarden", instance="b"}', values: _x21 9e9 0x18}
      - {series: 'cachewarden_invalidate_binlog_gaps_total{job="cachewarden", instance="b"}', values: 0x40}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[10m])', eval_time: 10m, exp_samples: []}

  - name: each trouble with the binlog has its alert
    interval: 1m
    input_series:
      - {series: 'up{job="cachewarden", instance="a"}', values: 1x5}
      - {series: 'cachewarden_invalidate_binlog_gaps_total', values: 1x5}
      - {series: 'cachewarden_invalidate_hidden_changes_total{kind="lost_value"}', values: 1x5}
      - {series: 'cachewarden_problem{kind="binlog_unreadable", subject="binlog"}', values: 1x5}
      - {series: 'cachewarden_problem{kind="position_unsaved", subject="binlog"}', values: 1x5}
      - {series: 'cachewarden_problem{kind="deletes_overdue", subject="binlog"}', values: 1x5}
    promql_expr_test:
      - expr: count by (alertname, kind) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="CachewardenBinlogGap"}', value: 1}
          - {labels: '{alertname="CachewardenChangesHidden", kind="lost_value"}', value: 1}
          - {labels: '{alertname="CachewardenProblem", kind="binlog_unreadable"}', value: 1}
          - {labels: '{alertname="CachewardenProblem", kind="position_unsaved"}', value: 1}
          - {labels: '{alertname="CachewardenInvalidationBehind", kind="deletes_overdue"}', value: 1}

  - name: no worker at all
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="CachewardenDown"}', value: 1}]
