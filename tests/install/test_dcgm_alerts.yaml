rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a first XID alerts, and the code that the gauge keeps does not
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_TEMP{UUID="a",Hostname="n1"}', values: 40x60}
      - {series: 'DCGM_FI_DEV_XID_ERRORS{UUID="a",Hostname="n1",err_code="79"}', values: _x20 79x39}
    alert_rule_test:
      - {eval_time: 19m, alertname: GpuHardwareXid}
      - eval_time: 21m
        alertname: GpuHardwareXid
        exp_alerts:
          - exp_labels: {UUID: a, Hostname: n1, xid: "79", severity: critical}
            exp_annotations: &xid
              summary: a on n1 reported XID 79.
              description: Run `canary status`, which advises a reset, a reboot or an RMA.
      - {eval_time: 35m, alertname: GpuHardwareXid}

  - name: the same XID again alerts by its count, once for a card of two MIG instances
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_TEMP{UUID="a",hostname="n1"}', values: 40x60}
      - {series: 'DCGM_FI_DEV_XID_ERRORS{UUID="a",hostname="n1",err_code="79"}', values: 79x60}
      - series: DCGM_EXP_XID_ERRORS_COUNT{UUID="a",hostname="n1",xid="79",GPU_I_ID="1"}
        values: _x40 1x5
      - series: DCGM_EXP_XID_ERRORS_COUNT{UUID="a",hostname="n1",xid="79",GPU_I_ID="2"}
        values: _x40 1x5
    alert_rule_test:
      - {eval_time: 5m, alertname: GpuHardwareXid}
      - {eval_time: 39m, alertname: GpuHardwareXid}
      - eval_time: 41m
        alertname: GpuHardwareXid
        exp_alerts:
          - exp_labels: {UUID: a, hostname: n1, xid: "79", severity: critical}
            exp_annotations: *xid

  - name: an XID alerts under the names of dcgm-exporter 4.9
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_TEMP_CELSIUS{UUID="a",hostname="n1"}', values: 40x60}
      - {series: 'DCGM_FI_DEV_XID_ERROR{UUID="a",hostname="n1",err_code="79"}', values: _x20 79x39}
    alert_rule_test:
      - eval_time: 21m
        alertname: GpuHardwareXid
        exp_alerts:
          - exp_labels: {UUID: a, hostname: n1, xid: "79", severity: critical}
            exp_annotations: *xid
      - {eval_time: 35m, alertname: GpuHardwareXid}

  - name: neither an application's XID nor an old code after an outage alerts
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_TEMP{UUID="a"}', values: 40x60}
      - {series: 'DCGM_FI_DEV_XID_ERRORS{UUID="a",err_code="31"}', values: _x40 31x19}
      - {series: 'DCGM_EXP_XID_ERRORS_COUNT{UUID="a",xid="31"}', values: _x40 1x5}
      - {series: 'DCGM_FI_DEV_GPU_TEMP{UUID="b"}', values: 40x15 _x24 40x20}
      - {series: 'DCGM_FI_DEV_XID_ERRORS{UUID="b",err_code="79"}', values: 79x15 _x24 79x20}
    alert_rule_test:
      - {eval_time: 42m, alertname: GpuHardwareXid}

  - name: a double-bit error alerts until the reset
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{UUID="a",node="n1"}', values: 0x4 1x20 0x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: GpuDoubleBitEcc}
      - eval_time: 24m
        alertname: GpuDoubleBitEcc
        exp_alerts:
          - exp_labels: {UUID: a, node: n1, severity: critical}
            exp_annotations:
              summary: a on n1 has had a double-bit ECC error since its last reset.
              description: Run `canary quarantine`, reset the GPU, then run `canary gate node`.
      - {eval_time: 28m, alertname: GpuDoubleBitEcc}

  - name: lasting heat alerts under either name; idling, a power cap and a spike do not
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_CLOCKS_EVENT_REASONS{UUID="a",node="n1"}', values: 72x10}
      - {series: 'DCGM_FI_DEV_CLOCK_THROTTLE_REASONS{UUID="b",node="n1"}', values: 36x10}
      - {series: 'DCGM_FI_DEV_CLOCKS_EVENT_REASONS{UUID="c",node="n1"}', values: 5x10}
      - {series: 'DCGM_FI_DEV_CLOCKS_EVENT_REASONS{UUID="d",node="n1"}', values: 136x10}
      - {series: 'DCGM_FI_DEV_CLOCKS_EVENT_REASONS{UUID="e",node="n1"}', values: 0x4 64x5}
    alert_rule_test:
      - eval_time: 7m
        alertname: GpuThermalThrottling
        exp_alerts:
          - exp_labels: {UUID: a, node: n1, severity: warning}
            exp_annotations:
              summary: a on n1 is slowed by heat.
              description: &heat It slows every rank of its job. Check the cooling; see `canary health`.
          - exp_labels: {UUID: b, node: n1, severity: warning}
            exp_annotations: {summary: b on n1 is slowed by heat., description: *heat}
