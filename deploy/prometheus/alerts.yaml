# For a job named berth. Each replica of a cluster reports the same nodes and memory, hence `max`.
groups:
  - name: berth
    rules:
      - alert: BerthDown
        expr: up{job="berth"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} or its database does not answer, or the key is no longer valid."
      - alert: BerthNoWorker
        expr: max by (job) (berth_nodes{state="ready"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No worker takes sandboxes.
      - alert: BerthWorkerLost
        expr: max by (job) (berth_nodes{state="lost"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A worker is lost, and its sandboxes have failed. See `berth node ls`.
      - alert: BerthOperationsFail
        expr: |
          sum by (job) (rate(berth_operations_total{outcome="failed"}[10m]))
            / sum by (job) (rate(berth_operations_total[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of operations fail through no fault of their callers."
      - alert: BerthMemoryNearlyFull
        expr: max by (job) (berth_memory_committed_bytes) / max by (job) (berth_memory_capacity_bytes) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the memory is promised, so creates will soon be refused."
      - alert: BerthCreatesAreSlow
        expr: |
          histogram_quantile(0.9,
            sum by (job, le) (rate(berth_create_duration_seconds_bucket{path=~"pool|template"}[10m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One create in ten takes over {{ $value | humanizeDuration }}."
      - alert: BerthPoolsRunDry
        expr: |
          sum by (job) (rate(berth_pool_requests_total{result="miss"}[15m]))
            / sum by (job) (rate(berth_pool_requests_total[15m])) > 0.5
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Most creates find their warm pool empty.
      - alert: BerthManyEgressDenials
        expr: sum by (job) (rate(berth_egress_decisions_total{decision="denied"}[5m])) > 20
        for: 10m
        labels: {severity: info}
        annotations:
          summary: A policy may be too narrow, or a sandbox is probing. See `berth audit --kind egress_denied`.
