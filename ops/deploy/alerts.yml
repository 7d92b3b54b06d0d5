# Prometheus rules, for the scrape jobs "sluice" and, in a cluster, "sluice-proxy". docs/guides/runbook.md says what to do about each.
groups:
  - name: sluice
    rules:
      - alert: SluiceGatewayDown
        expr: up{job="sluice"} == 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: A gateway does not answer. }
      - alert: SluiceControlLost
        expr: max(sluice_cluster_controls{state="up"}) < max(sluice_cluster_controls{state="expected"})
        for: 2m
        labels: { severity: warning }
        annotations: { summary: A control is down or cut off. }
      - alert: SluiceProxyLost
        expr: up{job="sluice-proxy"} == 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: 'The entry proxy {{ $labels.instance }} does not answer.' }
      - alert: SluiceCertificateExpiring
        expr: min(sluice_cluster_certificate_expiry_time_seconds) - time() < 14 * 86400
        for: 10m
        labels: { severity: warning }
        annotations: { summary: A certificate expires within 14 days. }
      - alert: SluiceDown
        expr: absent(up{job="sluice"} == 1)
        for: 1m
        labels: { severity: critical }
        annotations: { summary: No gateway reaches control and the database. }
      - alert: SluiceWritesStopped
        expr: max(sluice_cluster_standbys{state="attached"}) < max(sluice_cluster_standbys{state="needed"})
        for: 1m
        labels: { severity: critical }
        annotations: { summary: The database has no synchronous standby. }
      - alert: SluiceStandbyLost
        expr: max(sluice_cluster_standbys{state="needed"}) > 0 and max(sluice_cluster_standbys{state="streaming"}) <= max(sluice_cluster_standbys{state="needed"})
        for: 5m
        labels: { severity: warning }
        annotations: { summary: The database has no standby to spare. }
      - alert: SluiceReplicationLag
        expr: max(sluice_cluster_replication_lag_bytes) > 256 * 1024 * 1024
        for: 5m
        labels: { severity: warning }
        annotations: { summary: A standby is over 256 MiB behind. }
      - alert: SluiceStoreUnavailable
        expr: max(sluice_store_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: No gateway can use the store. }
      - alert: SluiceStoreReadOnly
        expr: max(sluice_store_read_only) == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: A gateway cannot write to the store. }
      - alert: SluiceRemovalFailing
        expr: max(sluice_cluster_unremovable_objects) > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: The store refuses to remove some objects. }
      - alert: SluiceStoreFilling
        expr: predict_linear(min(sluice_cluster_free_bytes)[6h:1m], 2 * 86400) < 0
        for: 1h
        labels: { severity: warning }
        annotations: { summary: At this rate the store is full within two days. }
      - alert: SluiceStoreFull
        # A series begins with its first error, which increase() does not see.
        expr: >-
          sum(increase(sluice_refusals_total{reason="storage_full"}[10m]) > 0
          or (sluice_refusals_total{reason="storage_full"}
          unless last_over_time(sluice_refusals_total{reason="storage_full"}[1d] offset 10m)))
        labels: { severity: critical }
        annotations: { summary: Uploads are refused for lack of space. }
      - alert: SluiceDamage
        expr: max(sluice_cluster_damaged_blobs) > 0
        labels: { severity: critical }
        annotations: { summary: Stored bytes are damaged. }
      - alert: SluiceInternalErrors
        # A series begins with its first error, which increase() does not see.
        expr: >-
          sum(increase(sluice_errors_total{code="internal"}[10m]) > 0
          or (sluice_errors_total{code="internal"}
          unless last_over_time(sluice_errors_total{code="internal"}[1d] offset 10m)))
        labels: { severity: warning }
        annotations: { summary: Requests have ended in a 500. }
      - alert: SluiceOverloaded
        expr: sum(rate(sluice_refusals_total{code="busy"}[5m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: Clients keep being told to come back. }
      - alert: SluiceJobsStuck
        expr: max(sluice_cluster_oldest_job_age_seconds{state="queued"}) > 600 or max(sluice_cluster_jobs{state="failed"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: Background jobs wait or have failed. }
      - alert: SluiceWebhookFailing
        expr: max(sluice_cluster_failing_webhooks) > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: A webhook's receiver does not take its events. }
      - alert: SluiceBackupOld
        expr: max(sluice_cluster_backup_age_seconds) > 2 * 86400 or (max(sluice_cluster_used_bytes) > 0 unless max(sluice_cluster_backup_age_seconds))
        for: 1h
        labels: { severity: warning }
        annotations: { summary: There is no complete backup from the last two days. }
      - alert: SluiceSiteSilent
        expr: max by (site) (sluice_site_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: 'The gateway of {{ $labels.site }} is down or cut off.' }
      - alert: SluiceSiteBehind
        expr: max by (site) (sluice_site_lag_seconds) > 3600 or max by (site) (sluice_site_problem) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: 'The site {{ $labels.site }} is behind with its prefetches, or cannot use its cache.' }
