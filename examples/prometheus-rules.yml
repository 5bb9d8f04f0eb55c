# Alert rules for the metrics that `colpo monitor` serves. They expect the job name "colpo".
groups:
  - name: colpo
    rules:
      - alert: ColpoMonitorDown
        expr: absent(up{job="colpo"} == 1)
        for: 2m
        labels: {severity: page}
        annotations: {summary: "The monitor does not answer, so none of these rules can fire."}
      - alert: ColpoServerDown
        expr: colpo_server_up == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.server }} does not answer. Is its disk full?"}
      - alert: ColpoServiceDown
        expr: colpo_service_instances == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "No {{ $labels.service }} service is working."}
      - alert: ColpoQueueStalled
        expr: colpo_queue_oldest_seconds > 300
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Items have waited over five minutes in {{ $labels.queue }}."}
      - alert: ColpoDiskFilling
        expr: colpo_disk_free_bytes < 2e9
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Under 2 GB is free. A full disk stops intake."}
      - alert: ColpoUrgentFindingUnseen
        expr: colpo_open_alerts{kind="urgent_finding"} > 0
        for: 1d
        labels: {severity: ticket}
        annotations: {summary: "Urgent findings have been open for a day: see colpo alerts."}
      - alert: ColpoInputHeld
        expr: colpo_held_inputs > 0
        for: 4h
        labels: {severity: ticket}
        annotations: {summary: "Input that may be a result is held: see colpo held list."}
      - alert: ColpoDeliveryRefused
        expr: colpo_refused_deliveries > 0
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "A receiver refuses events."}
      - alert: ColpoTriageSlow
        expr: colpo_triage_latency_seconds{quantile="0.95"} > 30
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Triage lags behind intake: add score workers."}
