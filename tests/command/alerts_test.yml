rule_files: [../../config/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'crawler_last_success_age_seconds{crawl="a"}', values: "0+60x20" }
      - { series: 'crawler_queue_length{crawl="a"}', values: "5x20" }
      - { series: 'crawler_last_success_age_seconds{crawl="idle"}', values: "0+60x20" }
      - { series: 'crawler_queue_length{crawl="idle"}', values: "0x20" }
    alert_rule_test:
      - { eval_time: 5m, alertname: CrawlStalled }
      - eval_time: 15m
        alertname: CrawlStalled
        exp_alerts:
          - exp_labels: { crawl: a, severity: critical }
            exp_annotations:
              summary: a has work queued, and nothing has succeeded for ten minutes
  - interval: 1m
    input_series:
      - { series: 'crawler_new_failures_total{crawl="burst"}', values: "0x14 5000x20" }
      - { series: 'crawler_new_failures_total{crawl="born"}', values: "_x15 5000 stale" }
      - { series: 'crawler_new_failures_total{crawl="few"}', values: "0+1x35" }
    alert_rule_test:
      - { eval_time: 14m, alertname: CrawlFailing }
      - eval_time: 17m
        alertname: CrawlFailing
        exp_alerts:
          - exp_labels: { crawl: burst, severity: warning }
            exp_annotations: { summary: burst has had over 50 failures in ten minutes }
          - exp_labels: { crawl: born, severity: warning }
            exp_annotations: { summary: born has had over 50 failures in ten minutes }
      - { eval_time: 30m, alertname: CrawlFailing }
  - interval: 1m
    input_series:
      - { series: 'crawler_ended{crawl="killed"}', values: "0x5 stale" }
      - { series: 'crawler_ended{crawl="finished"}', values: "0x4 1 stale" }
      - { series: 'crawler_ended{crawl="restarted"}', values: "0x5 stale 0x10" }
    alert_rule_test:
      - { eval_time: 7m, alertname: CrawlDied }
      - eval_time: 10m
        alertname: CrawlDied
        exp_alerts:
          - exp_labels: { crawl: killed, severity: critical }
            exp_annotations: { summary: killed has stopped answering before its end }
  - interval: 1m
    input_series:
      - { series: 'crawler_exit_code{crawl="dead"}', values: "0x4 5 stale" }
      - { series: 'crawler_exit_code{crawl="mended"}', values: "5x4 0 stale" }
    alert_rule_test:
      - eval_time: 10m
        alertname: CrawlStale
        exp_alerts:
          - exp_labels: { crawl: dead, severity: warning }
            exp_annotations: { summary: dead has data that is not getting current }
