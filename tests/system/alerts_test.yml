# For `promtool test rules`: the shipped rules, with their own thresholds.
rule_files: [../../scripts/deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'ringside_oldest_open_operation_age_seconds{job_id="stuck"}', values: 0+60x10}
      - {series: 'ringside_oldest_open_operation_age_seconds{job_id="busy"}', values: 20+0x10}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 5m, exp_samples: []}
      - expr: count by (alertname, job_id) (ALERTS)
        eval_time: 6m
        exp_samples: [{labels: '{alertname="RingsideJobStuck", job_id="stuck"}', value: 1}]

  # Host a is late in jobs 1 and 2, which follow each other. Host b is late in job 3 only, and paused in job 4.
  - interval: 1m
    input_series:
      - {series: 'ringside_blocked_seconds_total{instance="a", job_id="1"}', values: 0+3x30}
      - {series: 'ringside_blocked_seconds_total{instance="b", job_id="1"}', values: 0+20x30}
      - {series: 'ringside_recorded_seconds_total{instance="a", job_id="1"}', values: 0+60x30}
      - {series: 'ringside_recorded_seconds_total{instance="b", job_id="1"}', values: 0+60x30}
      - {series: 'ringside_blocked_seconds_total{instance="a", job_id="2"}', values: _x90 0+3x30}
      - {series: 'ringside_blocked_seconds_total{instance="b", job_id="2"}', values: _x90 0+20x30}
      - {series: 'ringside_recorded_seconds_total{instance="a", job_id="2"}', values: _x90 0+60x30}
      - {series: 'ringside_recorded_seconds_total{instance="b", job_id="2"}', values: _x90 0+60x30}
      - {series: 'ringside_blocked_seconds_total{instance="a", job_id="3"}', values: 0+20x30}
      - {series: 'ringside_blocked_seconds_total{instance="b", job_id="3"}', values: 0+3x30}
      - {series: 'ringside_recorded_seconds_total{instance="a", job_id="3"}', values: 0+60x30}
      - {series: 'ringside_recorded_seconds_total{instance="b", job_id="3"}', values: 0+60x30}
      - {series: 'ringside_blocked_seconds_total{instance="a", job_id="4"}', values: 0+20x30}
      - {series: 'ringside_blocked_seconds_total{instance="b", job_id="4"}', values: 5+0x30}
      - {series: 'ringside_recorded_seconds_total{instance="a", job_id="4"}', values: 0+60x30}
      - {series: 'ringside_recorded_seconds_total{instance="b", job_id="4"}', values: 0+60x30}
      - {series: 'ringside_paused{instance="b", job_id="4"}', values: 1+0x30}
      - {series: 'ringside_agent_info{instance="a", host="gpu-a"}', values: 1+0x120}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 80m, exp_samples: []}
      - expr: count by (alertname, host) (ALERTS)
        eval_time: 120m
        exp_samples: [{labels: '{alertname="RingsideHostSlowAcrossJobs", host="gpu-a"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'ringside_agent_info{host="gpu-a"}', values: 1+0x40}
      - {series: 'ringside_lost_events_total{job_id="later", cause="ring_full"}', values: 0+0x20 9+0x20}
      - {series: 'ringside_lost_events_total{job_id="at_once", cause="no_slot"}', values: 9+0x40}
      - {series: 'ringside_recorded_seconds_total{job_id="at_once"}', values: 0+60x40}
      - {series: 'ringside_lost_events_total{job_id="traced", cause="trace_overflow"}', values: 0+9x40}
    promql_expr_test:
      - expr: count by (alertname, job_id) (ALERTS)
        eval_time: 5m
        exp_samples: [{labels: '{alertname="RingsideEventsLost", job_id="at_once"}', value: 1}]
      - expr: count by (alertname, job_id) (ALERTS)
        eval_time: 25m
        exp_samples: [{labels: '{alertname="RingsideEventsLost", job_id="later"}', value: 1}]
      - {expr: ALERTS, eval_time: 40m, exp_samples: []}

  # Host a is late in jobs 1 and 2. Host b is late in job 3, and for a minute in job 4.
  - interval: 1m
    input_series:
      - {series: 'ringside_finding{kind="late_rank", host="a", job_id="1"}', values: 1+0x10 stale}
      - {series: 'ringside_finding{kind="slow_link", host="e", peer_host="a", job_id="2", user="bob", report="r?j=2"}', values: _x60 1+0x10 stale}
      - {series: 'ringside_finding_cost_ratio{report="r?j=2"}', values: _x60 0.25+0x10 stale}
      - {series: 'ringside_finding_info{report="r?j=2", cause="TCP retransmits", check="both NICs."}', values: _x60 1+0x10 stale}
      - {series: 'ringside_finding{kind="slow_link", switch="s1", job_id="13"}', values: 1+0x10 stale}
      - {series: 'ringside_finding{kind="slow_link", switch="s1", job_id="14"}', values: 1+0x10 stale}
      - {series: 'ringside_finding{kind="slow_network", job_id="15"}', values: 1+0x10 stale}
      - {series: 'ringside_finding{kind="stall", host="b", pattern="repeated", job_id="3"}', values: 1+0x10 stale}
      - {series: 'ringside_finding{kind="stall", host="b", pattern="with_steps", job_id="9"}', values: 1+0x10 stale}
      - {series: 'ringside_finding{kind="stall", host="b", pattern="few", job_id="10"}', values: 1+0x10 stale}
      - {series: 'ringside_finding{kind="late_rank", host="b", job_id="4"}', values: _x30 1 stale}
      - {series: 'ringside_finding{kind="imbalance", job_id="5"}', values: 1+0x10 stale}
      - {series: 'ringside_finding{kind="moving_straggler", job_id="6"}', values: 1+0x10 stale}
      - {series: 'ringside_finding{kind="hang", host="b", job_id="7"}', values: 1+0x10 stale}
      - {series: 'ringside_finding{kind="mismatch", host="b", job_id="8"}', values: 1+0x10 stale}
      - {series: 'ringside_finding{kind="crash", host="b", job_id="11"}', values: 1+0x10 stale}
      - {series: 'ringside_finding{kind="hang", host="b", pattern="checkpoint", job_id="12"}', values: 1+0x40 stale}
      - {series: 'up{job="pods", instance="10.0.0.3:1234"}', values: 1+0x99 0+0x10}
      - {series: 'ringside_agent_info{job="pods", instance="10.0.0.3:1234", host="c"}', values: 1+0x99 stale}
      - {series: 'up{job="pods", instance="never:9743"}', values: _x100 0+0x10}
      - {series: 'up{job="pods", instance="another-service:80"}', values: 0+0x110}
      - {series: 'ringside_watch_silent_host{host="d:9743"}', values: _x100 1+0x10}
    alert_rule_test:
      - alertname: RingsideSlowLink
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, kind: slow_link, host: e, peer_host: a, job_id: "2", user: bob, report: "r?j=2"}
            exp_annotations:
              summary: The link from e to a slows job 2.
              description: "Cause: TCP retransmits. Cost: 25% of the job's time. Owner: bob."
              next: Check both NICs.
              report: r?j=2
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RingsideLateRank"}', value: 1}
          - {labels: '{alertname="RingsideStall"}', value: 1}
          - {labels: '{alertname="RingsideSlowLink"}', value: 2}
          - {labels: '{alertname="RingsideSlowNetwork"}', value: 1}
          - {labels: '{alertname="RingsideImbalance"}', value: 1}
          - {labels: '{alertname="RingsideMovingStraggler"}', value: 1}
          - {labels: '{alertname="RingsideHang"}', value: 1}
          - {labels: '{alertname="RingsideMismatch"}', value: 1}
          - {labels: '{alertname="RingsideCrash"}', value: 1}
      - expr: count by (alertname, job_id) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: '{alertname="RingsideHang", job_id="12"}', value: 1}]
      - {expr: ALERTS, eval_time: 50m, exp_samples: []}
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 108m
        exp_samples:
          - {labels: '{alertname="RingsideHostRecurs", host="a"}', value: 1}
          - {labels: '{alertname="RingsideAgentSilent", host="c"}', value: 1}
          - {labels: '{alertname="RingsideAgentSilent", host="never"}', value: 1}
          - {labels: '{alertname="RingsideAgentSilent", host="d"}', value: 1}

  - interval: 1m
    input_series:
      - {series: 'up{job="any", instance="down"}', values: 1+0x9 0+0x20 stale}
      - {series: 'up{job="any", instance="sound"}', values: 1+0x30 stale}
      - {series: 'ringside_watch_jobs{instance="down"}', values: 3+0x9 stale}
      - {series: 'ringside_watch_jobs{instance="sound"}', values: 3+0x30 stale}
      - {series: 'ringside_watch_rounds_total{result="done", instance="sound"}', values: 0+12x30 stale}
      - {series: 'ringside_watch_rounds_total{result="done", instance="stuck"}', values: 0+12x9 108+0x20 stale}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 14m, exp_samples: []}
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 29m
        exp_samples:
          - {labels: '{alertname="RingsideWatchGone", instance="down"}', value: 1}
          - {labels: '{alertname="RingsideWatchGone", instance="stuck"}', value: 1}
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: [{labels: '{alertname="RingsideWatchGone"}', value: 1}]
