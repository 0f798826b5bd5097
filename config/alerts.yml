# Prometheus alert rules for `crawl JOB --metrics-port PORT`.
groups:
  - name: crawler
    rules:
      - alert: CrawlStalled
        expr: crawler_last_success_age_seconds > 600 and crawler_queue_length > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.crawl }} has work queued, and nothing has succeeded for ten minutes"

      - alert: CrawlDied
        expr: last_over_time(crawler_ended[1h]) == 0 unless crawler_ended
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.crawl }} has stopped answering before its end"

      - alert: CrawlFailing
        # `increase` misses what a series is born with, so a young one counts in full.
        expr: >
          max by (crawl) (
            (last_over_time(crawler_new_failures_total[10m]) unless crawler_new_failures_total offset 10m)
            or increase(crawler_new_failures_total[10m])
          ) > 50
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.crawl }} has had over 50 failures in ten minutes"

      - alert: CrawlHeld
        expr: last_over_time(crawler_exit_code[1h]) == 4
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.crawl }} has a run that is held"

      - alert: CrawlStale
        expr: last_over_time(crawler_exit_code[1h]) == 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.crawl }} has data that is not getting current"

      - alert: CrawlTimingOut
        expr: >
          rate(crawler_timeouts_total[5m])
          > 0.1 * rate(crawler_request_duration_seconds_count[5m])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.crawl }} has a timeout for every ten responses"

      - alert: CrawlSlow
        expr: histogram_quantile(0.95, rate(crawler_request_duration_seconds_bucket[5m])) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.crawl }} waits over five seconds for one response in twenty"

      - alert: CrawlHostPaused
        expr: crawler_paused_hosts > 0
        for: 5m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.crawl }} has been waiting on a paused or down host for five minutes"
