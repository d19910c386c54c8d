# Each alert has an entry of its name in docs/runbook.md. Sums keep `job` and `namespace`, so
# that separate deployments are evaluated separately.
groups:
  - name: fraudstream-service
    rules:
      - record: fraudstream:lag:sum
        # During a rebalance two scorers can report one partition.
        expr: sum by (job, namespace) (max by (job, namespace, topic, partition) (fraudstream_lag))

      - alert: FraudstreamNoScorer
        expr: absent(up{job="fraudstream"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No scorer is reachable, so no transaction is being scored.

      - alert: FraudstreamScorerDown
        expr: up{job="fraudstream"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Scorer {{ $labels.instance }} is unreachable.

      - alert: FraudstreamScorerStuck
        expr: fraudstream_healthy * fraudstream_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Scorer {{ $labels.instance }} is running but not consuming.

      - alert: FraudstreamNoTransactions
        expr: sum by (job, namespace) (rate(fraudstream_transactions_total[5m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No transaction has been read for ten minutes.

      - alert: FraudstreamLagGrowing
        expr: fraudstream:lag:sum > 1000 and deriv(fraudstream:lag:sum[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Consumer lag is {{ $value | humanize }} records and increasing.

      - alert: FraudstreamLatencyHigh
        expr: |
          histogram_quantile(0.99,
            sum by (job, namespace, le) (rate(fraudstream_latency_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The p99 from record timestamp to score is {{ $value | humanizeDuration }}.

      - alert: FraudstreamRejectsHigh
        expr: |
          (sum by (job, namespace) (increase(fraudstream_transactions_total{outcome="rejected"}[10m])) >= 10)
            / sum by (job, namespace) (increase(fraudstream_transactions_total{outcome!="skipped"}[10m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the records are rejected to the dead-letter topic."

      - alert: FraudstreamRecordsLost
        # Not increase(): a scorer usually detects the loss at start-up, before its first scrape.
        expr: |
          fraudstream_retention_lost_total > 0
            unless fraudstream_retention_lost_total == fraudstream_retention_lost_total offset 1h
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted {{ $value | humanize }} records before they were scored.

  - name: fraudstream-model
    rules:
      - record: fraudstream:scored:increase15m
        expr: sum by (job, namespace) (increase(fraudstream_transactions_total{outcome=~"ok|alert"}[15m]))

      - record: fraudstream:calibrated_alert_rate:avg
        expr: avg by (job, namespace) (fraudstream_calibrated_alert_rate{role="live"})

      - record: fraudstream:substituted:ratio15m
        # In fewer than 500 records, a rise of five percentage points can be sampling noise.
        expr: |
          sum by (job, namespace, feature, value) (
            label_replace(increase(fraudstream_filled_total[15m]), "value", "filled", "", "")
              or label_replace(increase(fraudstream_unseen_total[15m]), "value", "unseen", "", "")
          ) / on (job, namespace) group_left () (fraudstream:scored:increase15m >= 500)

      - alert: FraudstreamAlertRateHigh
        expr: |
          (sum by (job, namespace) (increase(fraudstream_model_alerts_total[15m])) >= 20)
            / fraudstream:scored:increase15m / fraudstream:calibrated_alert_rate:avg > 5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The alert rate is {{ $value | humanize }} times the calibrated rate.

      - alert: FraudstreamAlertRateLow
        expr: |
          sum by (job, namespace) (increase(fraudstream_model_alerts_total[1h]))
            / (sum by (job, namespace) (increase(fraudstream_transactions_total{outcome=~"ok|alert"}[1h]))
                 * fraudstream:calibrated_alert_rate:avg >= 20) < 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The alert rate is {{ $value | humanizePercentage }} of the calibrated rate.

      - alert: FraudstreamFeatureDrift
        # Any one hour differs from a whole day in the features that follow the time of day.
        expr: avg by (job, namespace, feature) (fraudstream_drift{feature!~".*(hour_of_day|_night_.*)"}) > 0.25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.feature }} has drifted from its training distribution."

      - alert: FraudstreamRiskDrift
        expr: avg by (job, namespace) (fraudstream_risk_drift) > 0.25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Risk scores have drifted from their training distribution.

      - alert: FraudstreamSubstitutionsRising
        # Compared with the previous day, where an absent series is zero. A new deployment never fires.
        expr: |
          (fraudstream:substituted:ratio15m > 0.05
            and on (job, namespace) count_over_time(fraudstream:scored:increase15m[1d] offset 1h))
          unless fraudstream:substituted:ratio15m
            - avg_over_time(fraudstream:substituted:ratio15m[1d] offset 1h) <= 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.feature }} is {{ $labels.value }} in {{ $value | humanizePercentage }} of the records."

      - alert: FraudstreamModelRefused
        expr: fraudstream_model_file_ok{role="live"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Scorer {{ $labels.instance }} rejected the model file, and must not restart on it.

      - alert: FraudstreamShadowFailing
        expr: |
          max by (job, namespace) (fraudstream_model_file_ok{role="shadow"} == 0
            or rate(fraudstream_shadow_failures_total[5m]) > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The shadow model was rejected or fails to score.

      - alert: FraudstreamRulesRefused
        expr: fraudstream_rules_file_ok == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Scorer {{ $labels.instance }} rejected the rules file or a list, so the edit is not in force.

  - name: fraudstream-history
    rules:
      - alert: FraudstreamHistoryIncomplete
        expr: |
          sum by (job, namespace) (increase(fraudstream_history_incomplete_total[15m]))
            / (fraudstream:scored:increase15m >= 500) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the records have windows that the store does not cover."

      - alert: FraudstreamHistoryLateEvents
        # Other entities span partitions, so some of their events are always late.
        expr: |
          sum by (job, namespace) (increase(fraudstream_history_late_events_total{entity="card"}[15m]))
            / (fraudstream:scored:increase15m >= 500) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the records arrive after a later one of their card."

      - alert: FraudstreamHistoryMisses
        expr: |
          sum by (job, namespace, entity) (increase(fraudstream_history_misses_total[15m]))
            / on (job, namespace) group_left () (fraudstream:scored:increase15m >= 500) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the records have no {{ $labels.entity }} history."

  - name: fraudstream-feedback
    rules:
      - record: fraudstream:precision:max
        # With fewer than 100 alerts, a fall of 30% can be sampling noise.
        expr: max by (job, namespace, version) (fraudstream_precision and fraudstream_evaluated_alerts >= 100)

      - alert: FraudstreamPrecisionFalling
        expr: |
          (fraudstream:precision:max and on (namespace, version) fraudstream_model_info{role="live"})
            / on (job, namespace) group_left ()
              max by (job, namespace) (avg_over_time(fraudstream:precision:max[14d])) < 0.7
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The precision of {{ $labels.version }} is {{ $value | humanizePercentage }} of the best two-week average.

      - alert: FraudstreamLabelsStale
        expr: max by (namespace) (fraudstream_label_lag_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The labels topic was last read to its end {{ $value | humanizeDuration }} ago.

      - alert: FraudstreamFeedbackDown
        # A stopped container leaves service discovery, and then has no `up` series.
        expr: |
          max by (job, namespace) (max_over_time(up{job="fraudstream-feedback"}[1d]))
            unless max by (job, namespace) (up{job="fraudstream-feedback"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The feedback process is unreachable, so labels and live quality are not updated.
