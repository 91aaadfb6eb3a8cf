# Example alerting rules. List this file under `rule_files` in prometheus.yml.
# Every replica reports the same figures about a model, hence the `max`.
groups:
  - name: classifyd
    rules:
      - alert: ClassifydModelAlert
        expr: max by (model, version, code) (classifyd_alerts) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }}, version {{ $labels.version }}: {{ $labels.code }}"
          description: "Run `classifyd monitor {{ $labels.model }}`, or open the model's Monitor tab."

      - alert: ClassifydWebhookFailing
        expr: max by (model) (classifyd_webhook_failing) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The alerts of {{ $labels.model }} do not reach its webhook"
          description: "Run `classifyd monitoring {{ $labels.model }} --test-webhook`."

      - alert: ClassifydRowsDropped
        expr: max by (model, version, from) (classifyd_dropped_rows) > 0
        labels:
          severity: info
        annotations:
          summary: "{{ $value }} of the last day's rows of {{ $labels.model }} are missing from its {{ $labels.from }}"

      - alert: ClassifydDatabaseDown
        expr: classifyd_database_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach its database. Loaded versions still predict."
