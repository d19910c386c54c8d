# For `promtool test rules`.
rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m
tests:
  - name: one scorer goes down, then the other
    interval: 1m
    input_series:
      - {series: 'up{job="fraudstream",instance="a"}', values: 1x4 0 1x4 0x20}
      - {series: 'up{job="fraudstream",instance="b"}', values: 1x19 0x10}
      - {series: 'up{job="other",instance="c"}', values: 0x20 1x10}
    alert_rule_test:
      - {alertname: FraudstreamScorerDown, eval_time: 12m}
      - alertname: FraudstreamScorerDown
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: fraudstream, instance: a}
            exp_annotations: {summary: Scorer a is unreachable.}
      - {alertname: FraudstreamNoScorer, eval_time: 18m}
      - alertname: FraudstreamNoScorer
        eval_time: 23m
        exp_alerts: &no-scorer
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No scorer is reachable, so no transaction is being scored."}

  - name: discovery finds no scorer at all
    interval: 1m
    alert_rule_test:
      - {alertname: FraudstreamNoScorer, eval_time: 2m, exp_alerts: *no-scorer}

  - name: a short rebalance, then a stalled loop and a scorer outside its group
    interval: 1m
    input_series:
      - {series: 'fraudstream_healthy{instance="a"}', values: 1x9 0x10}
      - {series: 'fraudstream_ready{instance="a"}', values: 1x20}
      - {series: 'fraudstream_healthy{instance="b"}', values: 1x20}
      - {series: 'fraudstream_ready{instance="b"}', values: 1 1 0 0 1x5 0x10}
    alert_rule_test:
      - {alertname: FraudstreamScorerStuck, eval_time: 3m}
      - alertname: FraudstreamScorerStuck
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: Scorer a is running but not consuming.}
          - exp_labels: {severity: critical, instance: b}
            exp_annotations: {summary: Scorer b is running but not consuming.}

  - name: one scorer idles, then traffic stops
    interval: 1m
    input_series:
      - {series: 'fraudstream_transactions_total{instance="a",outcome="ok"}', values: 0+10x20 200x20}
      - {series: 'fraudstream_transactions_total{instance="b",outcome="ok"}', values: 0x40}
    alert_rule_test:
      - {alertname: FraudstreamNoTransactions, eval_time: 25m}
      - alertname: FraudstreamNoTransactions
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No transaction has been read for ten minutes.}

  - name: a backlog shrinks, then grows
    interval: 1m
    input_series:
      - {series: 'fraudstream_lag{instance="a",partition="0"}', values: &lag 40000-2000x19 0+2000x20}
      - {series: 'fraudstream_lag{instance="b",partition="0"}', values: *lag}
    alert_rule_test:
      - {alertname: FraudstreamLagGrowing, eval_time: 15m}
      - alertname: FraudstreamLagGrowing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Consumer lag is 40k records and increasing.}

  - name: latency increases
    interval: 1m
    input_series:
      - {series: 'fraudstream_latency_seconds_bucket{le="0.5"}', values: 0+1000x20 20000x20}
      - {series: 'fraudstream_latency_seconds_bucket{le="2.5"}', values: 0+1000x40}
      - {series: 'fraudstream_latency_seconds_bucket{le="+Inf"}', values: 0+1000x40}
    alert_rule_test:
      - {alertname: FraudstreamLatencyHigh, eval_time: 20m}
      - alertname: FraudstreamLatencyHigh
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The p99 from record timestamp to score is 2.48s.}

  - name: a few rejects, then many; a single reject at low traffic does not fire
    interval: 1m
    input_series:
      - {series: 'fraudstream_transactions_total{outcome="ok"}', values: 0+900x40}
      - {series: 'fraudstream_transactions_total{outcome="rejected"}', values: 0+2x20 140+100x19}
      - {series: 'fraudstream_transactions_total{namespace="quiet",outcome="ok"}', values: 0+1x40}
      - {series: 'fraudstream_transactions_total{namespace="quiet",outcome="rejected"}', values: 0x11 1x30}
    alert_rule_test:
      - {alertname: FraudstreamRejectsHigh, eval_time: 20m}
      - alertname: FraudstreamRejectsHigh
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 10% of the records are rejected to the dead-letter topic.}

  - name: a loss found before the first scrape, and a second one later
    interval: 1m
    input_series:
      - {series: 'fraudstream_retention_lost_total{instance="a"}', values: 70x79 90x5}
      - {series: 'fraudstream_retention_lost_total{instance="b"}', values: 0x85}
    alert_rule_test:
      - alertname: FraudstreamRecordsLost
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: Kafka deleted 70 records before they were scored.}
      - {alertname: FraudstreamRecordsLost, eval_time: 70m}
      - alertname: FraudstreamRecordsLost
        eval_time: 82m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: Kafka deleted 90 records before they were scored.}

  - name: twice the calibrated rate, then fifty times, then none
    interval: 1m
    input_series:
      - {series: 'fraudstream_transactions_total{outcome="ok"}', values: 0+900x160}
      - {series: 'fraudstream_transactions_total{outcome="alert"}', values: 0+4x40 260+100x29 3160x90}
      - {series: fraudstream_model_alerts_total, values: 0+4x40 260+100x29 3160x90}
      - {series: 'fraudstream_calibrated_alert_rate{role="live"}', values: 0.002x160}
      - {series: 'fraudstream_calibrated_alert_rate{role="shadow"}', values: 0.5x160}
      - {series: 'fraudstream_transactions_total{namespace="quiet",outcome="ok"}', values: 0+2x160}
      - {series: 'fraudstream_transactions_total{namespace="quiet",outcome="alert"}', values: 0x30 1x130}
      - {series: 'fraudstream_model_alerts_total{namespace="quiet"}', values: 0x30 1x130}
      - {series: 'fraudstream_calibrated_alert_rate{namespace="quiet",role="live"}', values: 0.002x160}
    alert_rule_test:
      - {alertname: FraudstreamAlertRateHigh, eval_time: 40m}
      - {alertname: FraudstreamAlertRateLow, eval_time: 40m}
      - alertname: FraudstreamAlertRateHigh
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The alert rate is 50 times the calibrated rate.}
      - alertname: FraudstreamAlertRateLow
        eval_time: 155m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The alert rate is 0% of the calibrated rate.}

  - name: transient drift, then persistent drift
    interval: 1m
    input_series:
      - {series: 'fraudstream_drift{feature="Amount"}', values: &drift 0.9x19 0.1x9 0.9x40}
      - {series: 'fraudstream_drift{feature="V1"}', values: 0.2x70}
      - {series: 'fraudstream_drift{feature="hour_of_day"}', values: 5x70}
      - {series: 'fraudstream_drift{feature="card_night_share_1d"}', values: 5x70}
      - {series: fraudstream_risk_drift, values: *drift}
    alert_rule_test:
      - {alertname: FraudstreamFeatureDrift, eval_time: 45m}
      - {alertname: FraudstreamRiskDrift, eval_time: 45m}
      - alertname: FraudstreamFeatureDrift
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, feature: Amount}
            exp_annotations: {summary: Amount has drifted from its training distribution.}
      - alertname: FraudstreamRiskDrift
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Risk scores have drifted from their training distribution.}

  - name: a constant missing rate does not fire; new missing and unseen values do
    interval: 1m
    input_series:
      - {series: 'fraudstream_transactions_total{outcome="ok"}', values: 0+1000x140}
      - {series: 'fraudstream_filled_total{feature="age"}', values: 0+400x140}
      - {series: 'fraudstream_filled_total{feature="shop"}', values: 0+100x100 10300+300x39}
      - {series: 'fraudstream_unseen_total{feature="shop"}', values: _x100 0+200x40}
    alert_rule_test:
      - {alertname: FraudstreamSubstitutionsRising, eval_time: 30m}
      - {alertname: FraudstreamSubstitutionsRising, eval_time: 75m}
      - {alertname: FraudstreamSubstitutionsRising, eval_time: 100m}
      - alertname: FraudstreamSubstitutionsRising
        eval_time: 135m
        exp_alerts:
          - exp_labels: {severity: warning, feature: shop, value: filled}
            exp_annotations: {summary: shop is filled in 30% of the records.}
          - exp_labels: {severity: warning, feature: shop, value: unseen}
            exp_annotations: {summary: shop is unseen in 20% of the records.}

  - name: a slow copy, a bad shadow file, then a bad live file
    interval: 1m
    input_series:
      - {series: 'fraudstream_model_file_ok{instance="a",role="live"}', values: 1 0 1x20 0x10}
      - {series: 'fraudstream_model_file_ok{instance="a",role="shadow"}', values: 1x4 0x14 1x10}
      - {series: 'fraudstream_shadow_failures_total{instance="a"}', values: 0x30 1+1x15}
    alert_rule_test:
      - {alertname: FraudstreamModelRefused, eval_time: 1m}
      - {alertname: FraudstreamModelRefused, eval_time: 18m}
      - alertname: FraudstreamModelRefused
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, role: live}
            exp_annotations: {summary: "Scorer a rejected the model file, and must not restart on it."}
      - alertname: FraudstreamShadowFailing
        eval_time: 18m
        exp_alerts: &shadow-failing
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The shadow model was rejected or fails to score.}
      - {alertname: FraudstreamShadowFailing, eval_time: 27m}
      - {alertname: FraudstreamShadowFailing, eval_time: 45m, exp_alerts: *shadow-failing}

  - name: a slow copy of the rules file, then a bad one
    interval: 1m
    input_series:
      - {series: 'fraudstream_rules_file_ok{instance="a"}', values: 1 0 1x5 0x10}
    alert_rule_test:
      - {alertname: FraudstreamRulesRefused, eval_time: 1m}
      - alertname: FraudstreamRulesRefused
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "Scorer a rejected the rules file or a list, so the edit is not in force."}

  - name: late merchant events and some new cards do not fire; degraded card history does
    interval: 1m
    input_series:
      - {series: 'fraudstream_transactions_total{outcome="ok"}', values: 0+1000x90}
      - {series: fraudstream_history_incomplete_total, values: 0+10x40 600+200x49}
      - {series: 'fraudstream_history_late_events_total{entity="merchant"}', values: 0+300x90}
      - {series: 'fraudstream_history_late_events_total{entity="card"}', values: 0+10x40 500+100x49}
      - {series: 'fraudstream_history_misses_total{entity="card"}', values: 0+100x40 4900+900x49}
    alert_rule_test:
      - {alertname: FraudstreamHistoryIncomplete, eval_time: 40m}
      - {alertname: FraudstreamHistoryLateEvents, eval_time: 40m}
      - {alertname: FraudstreamHistoryMisses, eval_time: 40m}
      - alertname: FraudstreamHistoryIncomplete
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 20% of the records have windows that the store does not cover.}
      - alertname: FraudstreamHistoryLateEvents
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 10% of the records arrive after a later one of their card.}
      - alertname: FraudstreamHistoryMisses
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, entity: card}
            exp_annotations: {summary: 90% of the records have no card history.}

  - name: a retired model and a small sample do not fire; a worse live model does
    interval: 1m
    input_series:
      - {series: 'fraudstream_model_info{role="live",version="new"}', values: 1x200}
      - {series: 'fraudstream_precision{version="oldest"}', values: 0.1x200}
      - {series: 'fraudstream_evaluated_alerts{version="oldest"}', values: 500x200}
      - {series: 'fraudstream_precision{version="old"}', values: 0.5x200}
      - {series: 'fraudstream_evaluated_alerts{version="old"}', values: 500x200}
      - {series: 'fraudstream_precision{version="new"}', values: 0.2x200}
      - {series: 'fraudstream_evaluated_alerts{version="new"}', values: 0+1x200}
    alert_rule_test:
      - {alertname: FraudstreamPrecisionFalling, eval_time: 90m}
      - alertname: FraudstreamPrecisionFalling
        eval_time: 170m
        exp_alerts:
          - exp_labels: {severity: warning, version: new}
            exp_annotations: {summary: The precision of new is 40% of the best two-week average.}

  - name: feedback restarts, then stops and leaves service discovery
    interval: 1m
    input_series:
      - {series: 'up{job="fraudstream-feedback",instance="a"}', values: 1x4 0 0 1x13 stale}
      - {series: 'fraudstream_label_lag_seconds{job="fraudstream"}', values: 1x4 60 120 1x13 60+60x30}
    alert_rule_test:
      - {alertname: FraudstreamFeedbackDown, eval_time: 18m}
      - {alertname: FraudstreamLabelsStale, eval_time: 18m}
      - alertname: FraudstreamFeedbackDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: fraudstream-feedback}
            exp_annotations: {summary: "The feedback process is unreachable, so labels and live quality are not updated."}
      - alertname: FraudstreamLabelsStale
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The labels topic was last read to its end 20m 0s ago.}
