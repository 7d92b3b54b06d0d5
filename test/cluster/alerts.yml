rule_files: [../../ops/deploy/alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="sluice", instance="a"}', values: 1x9 0x9 }
      - { series: 'sluice_cluster_standbys{state="needed"}', values: 1x9 }
      - { series: 'sluice_cluster_standbys{state="attached"}', values: 1 1 0x7 }
      - { series: 'sluice_cluster_standbys{state="streaming"}', values: 2 2 0x7 }
      - { series: sluice_cluster_replication_lag_bytes, values: 0+200000000x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 1m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="SluiceWritesStopped"}', value: 1 }
          - { labels: '{alertname="SluiceStandbyLost"}', value: 1 }
          - { labels: '{alertname="SluiceReplicationLag"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - { labels: '{alertname="SluiceDown"}', value: 1 }
          - { labels: '{alertname="SluiceGatewayDown"}', value: 1 }
  - interval: 1m
    input_series:
      - { series: 'up{job="sluice", instance="a"}', values: 1x9 }
      - { series: 'sluice_site_up{site="berlin"}', values: 1 0x8 }
      - { series: 'sluice_site_up{site="paris"}', values: 1x9 }
      - { series: 'sluice_site_lag_seconds{site="paris"}', values: 3590+60x9 }
    promql_expr_test:
      - expr: count by (alertname, site) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="SluiceSiteSilent", site="berlin"}', value: 1 }
          - { labels: '{alertname="SluiceSiteBehind", site="paris"}', value: 1 }
  - interval: 1m
    input_series:
      - { series: 'up{job="sluice", instance="a"}', values: 1x40 }
      - { series: 'sluice_errors_total{code="internal", gateway="new"}', values: _x3 1x25 2x10 }
      - { series: 'sluice_refusals_total{reason="storage_full", gateway="new"}', values: _x3 1x36 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="SluiceInternalErrors"}', value: 1 }
          - { labels: '{alertname="SluiceStoreFull"}', value: 1 }
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 20m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 32m
        exp_samples:
          - { labels: '{alertname="SluiceInternalErrors"}', value: 1 }
  - interval: 1m
    input_series:
      - { series: 'up{job="sluice", instance="a"}', values: 1x40 }
      - { series: 'up{job="sluice-proxy", instance="door"}', values: 1x15 0x25 }
      - { series: 'sluice_cluster_controls{state="expected"}', values: 2x40 }
      - { series: 'sluice_cluster_controls{state="up"}', values: 2x15 1x25 }
      # 14 days and 15 minutes after the start.
      - { series: sluice_cluster_certificate_expiry_time_seconds, values: 1210500x40 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 15m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="SluiceControlLost"}', value: 1 }
          - { labels: '{alertname="SluiceProxyLost"}', value: 1 }
          - { labels: '{alertname="SluiceCertificateExpiring"}', value: 1 }
