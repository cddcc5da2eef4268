# For Prometheus's rule_files. A host is an `instance`: the agent that was scraped.
groups:
  - name: ringside
    rules:
      # Ranks leave a collective together, so the one that comes last is blocked for the least time.
      - record: ringside:blocked:ratio
        expr: >
          increase(ringside_blocked_seconds_total{job_id!=""}[30m])
          / (increase(ringside_recorded_seconds_total[30m]) > 600)
          unless max_over_time(ringside_paused[30m]) == 1
          unless min_over_time(ringside_sample_weight[30m]) == 0
      # The share of a job's time for which its typical rank waits for a host's latest rank.
      - record: ringside:host_lateness:ratio
        expr: >
          quantile by (user, job_id) (0.5, ringside:blocked:ratio)
          - on (user, job_id) group_right
          min by (instance, user, job_id) (ringside:blocked:ratio)

      - alert: RingsideJobStuck
        expr: max by (user, job_id) (ringside_oldest_open_operation_age_seconds) > 300
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_id }} has had an operation open for {{ $value | humanizeDuration }}."
          next: "Run `ringside dump` and `ringside status --save` on its hosts, and then `ringside analyze`."

      # Lateness in one job may be that job's own doing.
      - alert: RingsideHostSlowAcrossJobs
        expr: count by (instance) (avg_over_time(ringside:host_lateness:ratio[1d]) > 0.1) >= 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has made {{ $value }} jobs wait for a tenth of their time in the last day."
          next: "Run `ringside trace` on one of them, and `ringside analyze` to tell the host from the GPU."

      # A young process may have lost them before its first scrape, which `increase` would not see.
      - alert: RingsideEventsLost
        expr: >
          sum by (instance, user, job_id) (
            (ringside_lost_events_total{cause!="trace_overflow"} and ignoring (cause) ringside_recorded_seconds_total < 600)
            or increase(ringside_lost_events_total{cause!="trace_overflow"}[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Ringside dropped events of job {{ $labels.job_id }} on {{ $labels.instance }}, so its totals are too low."
          next: "Run `ringside status` there for the cause. A job's cpuset should leave its collector some time."
