# Prometheus alert rules. Scrape every role under the job name "platform".
groups:
  - name: platform
    rules:
      - alert: PlatformDown
        expr: up{job="platform"} == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: PlatformNotReady
        expr: platform_failing_checks > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} cannot do its work; /readyz names the check, and the log has the cause"}
      - alert: PlatformRequestsFailing
        expr: >
          sum(rate(platform_http_request_seconds_count{status="503"}[5m]))
          / sum(rate(platform_http_request_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Over 1% of requests get 503"}
      - alert: PlatformChangesWaiting
        expr: max(min_over_time(platform_feed_outbox_backlog[10m])) > 10000
        labels: {severity: page}
        annotations: {summary: "Changes are not reaching RabbitMQ; at feed.max_backlog, writes of published kinds are refused"}
      - alert: PlatformChangesLost
        expr: increase(platform_relay_gaps_total[1h]) > 0
        labels: {severity: ticket}
        annotations: {summary: "The journal may have lost changes; run `platform listen republish KIND`"}
      - alert: PlatformMessagesParked
        expr: increase(platform_listen_messages_total{outcome="parked"}[15m]) > 0
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.subscriber }} has parked messages; see `platform listen parked`"}
      - alert: PlatformActivityCrashing
        expr: increase(platform_activity_restarts_total[15m]) > 10
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.activity }} keeps ending; `platform activities list` has its last error"}
