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

  # These need `ringside watch`. A finding that passes within their times is only on its page.
  - name: ringside-findings
    rules:
      - alert: RingsideLateRank
        expr: ringside_finding{kind="late_rank"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A rank on {{ $labels.host }} keeps job {{ $labels.job_id }} waiting."
          report: "{{ $labels.report }}"
      - alert: RingsideSlowLink
        expr: ringside_finding{kind="slow_link"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.peer_host }}The link from {{ $labels.host }} to {{ . }} slows
            {{- else }}The links of {{ $labels.host }} slow{{ end }} job {{ $labels.job_id }}.
          report: "{{ $labels.report }}"
      # A checkpoint is no fault of its host.
      - alert: RingsideStall
        expr: ringside_finding{kind="stall", pattern!~"few|with_steps"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A rank on {{ $labels.host }} stops job {{ $labels.job_id }} again and again."
          report: "{{ $labels.report }}"
      - alert: RingsideImbalance
        expr: ringside_finding{kind="imbalance"}
        for: 2m
        labels: {severity: info}
        annotations:
          summary: "Job {{ $labels.job_id }} splits its work unevenly. No host is at fault."
          report: "{{ $labels.report }}"
      - alert: RingsideMovingStraggler
        expr: ringside_finding{kind="moving_straggler"}
        for: 2m
        labels: {severity: info}
        annotations:
          summary: "Job {{ $labels.job_id }} waits for a different rank in each step. No host is at fault."
          report: "{{ $labels.report }}"
      # A checkpoint may take half an hour.
      - alert: RingsideHang
        expr: >
          ringside_finding{kind="hang", pattern!="checkpoint"}
          or (ringside_finding{pattern="checkpoint"} and ringside_finding offset 30m)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_id }} hangs.{{ with $labels.host }} Look at {{ . }}.{{ end }}"
          report: "{{ $labels.report }}"
      - alert: RingsideCrash
        expr: ringside_finding{kind="crash"}
        for: 0m
        labels: {severity: critical}
        annotations:
          summary: >-
            Job {{ $labels.job_id }} crashed.{{ with $labels.host }} Look at {{ . }}{{ with $labels.peer_host }} and its link to {{ . }}{{ end }}.{{ end }}
          report: "{{ $labels.report }}"
      - alert: RingsideMismatch
        expr: ringside_finding{kind="mismatch"}
        for: 0m
        labels: {severity: critical}
        annotations:
          summary: "The ranks of job {{ $labels.job_id }} disagree on a call.{{ with $labels.host }} Look at {{ . }}.{{ end }}"
          report: "{{ $labels.report }}"

      # In one job, it may be that job's own doing. A link counts for both its ends.
      - alert: RingsideHostRecurs
        expr: >
          count by (host) (count by (host, job_id) (
            max_over_time(ALERTS{alertstate="firing", kind=~"late_rank|slow_link|stall"}[1d])
            or label_replace(max_over_time(ALERTS{alertstate="firing", kind="slow_link", peer_host!=""}[1d]), "host", "$1", "peer_host", "(.*)")
          )) >= 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} was named in {{ $value }} slow jobs in the last day."
          next: "Read their reports, with `ringside why --job`, before you drain it."

      - alert: RingsideAgentSilent
        expr: max by (host) (ringside_watch_silent_host or label_replace(up{job="ringside"} == 0, "host", "$1", "instance", "(.*)"))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.host }} does not answer, so its jobs cannot be judged whole."

      # Without it no finding alerts. The last term is for a scrape target that has gone from the list.
      - alert: RingsideWatchGone
        expr: >
          max by (instance) (
            up{job="ringside-watch"} == 0
            or increase(ringside_watch_rounds_total{result="done"}[10m]) == 0
            or (count(last_over_time(ringside_watch_jobs[1d])) unless count(ringside_watch_jobs or up{job="ringside-watch"}))
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "`ringside watch`{{ with $labels.instance }} on {{ . }}{{ end }} judges no jobs, so their faults raise no alert."
          next: "Check that it runs, and that it can reach Prometheus."
