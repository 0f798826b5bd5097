rule_files: [../config/alerts.yml]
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
