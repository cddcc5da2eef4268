# For Prometheus's rule_files. Every alert names a machine in its label `host`, as its agent does.
groups:
  - name: ringside
    rules:
      # The latest name of each agent of the last day, whatever the scrape job is called.
      - record: ringside:agent:info
        expr: >
          max by (instance, host) (ringside_agent_info)
          or on (instance) topk by (instance) (1, max by (instance, host) (last_over_time(ringside_agent_info[1d])))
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
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} has had an operation open for {{ $value | humanizeDuration }}."
          next: "Run `ringside why --job` for the rank that the others wait for."

      # Lateness in one job may be that job's own doing.
      - alert: RingsideHostSlowAcrossJobs
        expr: >
          (count by (instance) (avg_over_time(ringside:host_lateness:ratio[1d]) > 0.1) >= 2)
          * on (instance) group_left (host) ringside:agent:info
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} has made {{ $value }} jobs wait for a tenth of their time in the last day."
          next: "Run `ringside why --job` on one of them, to tell the host from the GPU."

      # A young process may have lost them before its first scrape, which `increase` would not see.
      - alert: RingsideEventsLost
        expr: >
          sum by (instance, user, job_id) (
            (ringside_lost_events_total{cause!="trace_overflow"} and ignoring (cause) ringside_recorded_seconds_total < 600)
            or increase(ringside_lost_events_total{cause!="trace_overflow"}[10m])
          ) * on (instance) group_left (host) ringside:agent:info > 0
        labels: {severity: warning}
        annotations:
          summary: "Ringside dropped events of job {{ $labels.job_id }} on {{ $labels.host }}, so its totals are too low."
          next: "Run `ringside status` there for the cause. A job's cpuset should leave its collector some time."

  # These need `ringside watch`. A finding that passes within their times is only on its page.
  - name: ringside-findings
    rules:
      - alert: RingsideLateRank
        expr: ringside_finding{kind="late_rank"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            A rank on {{ $labels.host }} keeps job {{ $labels.job_id }} waiting.
          description: &description >-
            {{ with printf "ringside_finding_info{report=%q}" $labels.report | query }}Cause: {{ first . | label "cause" }}.{{ end }}
            Cost: {{ with printf "ringside_finding_cost_ratio{report=%q}" $labels.report | query }}{{ first . | value | humanizePercentage }}
            of the job's time{{ else }}unknown{{ end }}. Owner: {{ $labels.user }}.
          next: &next >-
            {{ with printf "ringside_finding_info{report=%q}" $labels.report | query }}Check {{ first . | label "check" }}{{ end }}
          report: "{{ $labels.report }}"
      - alert: RingsideSlowLink
        expr: ringside_finding{kind="slow_link"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if $labels.switch }}The links through switch {{ $labels.switch }} slow
            {{- else if $labels.peer_host }}The link from {{ $labels.host }} to {{ $labels.peer_host }} slows
            {{- else }}The links of {{ $labels.host }} slow{{ end }} job {{ $labels.job_id }}.
          description: *description
          next: *next
          report: "{{ $labels.report }}"
      - alert: RingsideSlowNetwork
        expr: ringside_finding{kind="slow_network"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            The network of job {{ $labels.job_id }} is far below its rated speed.
          description: *description
          next: *next
          report: "{{ $labels.report }}"
      # A checkpoint is no fault of its host.
      - alert: RingsideStall
        expr: ringside_finding{kind="stall", pattern!~"few|with_steps"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            A rank on {{ $labels.host }} stops job {{ $labels.job_id }} again and again.
          description: *description
          next: *next
          report: "{{ $labels.report }}"
      - alert: RingsideImbalance
        expr: ringside_finding{kind="imbalance"}
        for: 2m
        labels: {severity: info}
        annotations:
          summary: >-
            Job {{ $labels.job_id }} splits its work unevenly. No host is at fault.
          description: *description
          next: *next
          report: "{{ $labels.report }}"
      - alert: RingsideMovingStraggler
        expr: ringside_finding{kind="moving_straggler"}
        for: 2m
        labels: {severity: info}
        annotations:
          summary: >-
            Job {{ $labels.job_id }} waits for a different rank in each step. No host is at fault.
          description: *description
          next: *next
          report: "{{ $labels.report }}"
      # A checkpoint may take half an hour.
      - alert: RingsideHang
        expr: >
          ringside_finding{kind="hang", pattern!="checkpoint"}
          or (ringside_finding{pattern="checkpoint"} and ringside_finding offset 30m)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            Job {{ $labels.job_id }} hangs.{{ with $labels.host }} Look at {{ . }}.{{ end }}
          description: *description
          next: *next
          report: "{{ $labels.report }}"
      - alert: RingsideCrash
        expr: ringside_finding{kind="crash"}
        for: 0m
        labels: {severity: critical}
        annotations:
          summary: >-
            Job {{ $labels.job_id }} crashed.{{ with $labels.host }} Look at {{ . }}{{ with $labels.peer_host }} and its link to {{ . }}{{ end }}.{{ end }}
          description: *description
          next: *next
          report: "{{ $labels.report }}"
      - alert: RingsideMismatch
        expr: ringside_finding{kind="mismatch"}
        for: 0m
        labels: {severity: critical}
        annotations:
          summary: >-
            The ranks of job {{ $labels.job_id }} disagree on a call.{{ with $labels.host }} Look at {{ . }}.{{ end }}
          description: *description
          next: *next
          report: "{{ $labels.report }}"

      # In one job, it may be that job's own doing. A link counts for both its ends.
      - alert: RingsideHostRecurs
        expr: >
          count by (host) (count by (host, job_id) (
            max_over_time(ALERTS{alertstate="firing", kind=~"late_rank|slow_link|stall", host!=""}[1d])
            or label_replace(max_over_time(ALERTS{alertstate="firing", kind="slow_link", peer_host!=""}[1d]), "host", "$1", "peer_host", "(.*)")
          )) >= 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} was named in {{ $value }} slow jobs in the last day."
          next: "Read its record, with `ringside fleet --host {{ $labels.host }}`, before you drain it."

      # One that has never answered is known by its port, and named by its address.
      - record: ringside:agent:silent
        expr: >
          group by (instance) (
            label_replace(ringside_watch_silent_host, "instance", "$1", "host", "(.*)")
            or up{instance=~".*:9743"} == 0
            or (up == 0 and on (instance) ringside:agent:info)
          )
      - alert: RingsideAgentSilent
        expr: >
          group by (host) (
            ringside:agent:silent * on (instance) group_left (host) ringside:agent:info
            or on (instance) label_replace(ringside:agent:silent, "host", "$1", "instance", "(.*?)(:[0-9]+)?")
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.host }} does not answer, so its jobs cannot be judged whole."
          next: "Check that the host is up, and read the agent's log."

      # Without it no finding alerts. The last term is for a scrape target that has gone from the list.
      - alert: RingsideWatchGone
        expr: >
          max by (instance) (
            up{instance=~".*:9744"} == 0
            or (up == 0 and on (instance) last_over_time(ringside_watch_jobs[1d]))
            or increase(ringside_watch_rounds_total{result="done"}[10m]) == 0
            or (count(last_over_time(ringside_watch_jobs[1d])) unless count(up and on (instance) last_over_time(ringside_watch_jobs[1d])))
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "`ringside watch`{{ with $labels.instance }} on {{ . }}{{ end }} judges no jobs, so their faults raise no alert."
          next: "Check that it runs, and that it can reach Prometheus."
