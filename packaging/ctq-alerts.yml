# Prometheus rules for the metrics of `ctq status --prometheus`. The ages are those of `ctq status --check`.
groups:
  - name: ctq
    rules:
      - alert: CtqStuckTicket
        expr: ctq_ticket_age_seconds > 36 * 3600 or ctq_dspace_lock_age_seconds > 36 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A ticket or a DSpace lock has held queue {{ $labels.queue }} for over 36 hours; ctq status says how to free it."
      - alert: CtqAgeingQueue
        expr: ctq_oldest_entry_age_seconds > 36 * 3600
        labels: {severity: warning}
        annotations:
          summary: "An entry of queue {{ $labels.queue }} has waited for over 36 hours; ctq status says why."
      - alert: CtqFailedEntries
        expr: ctq_failed_entries + ctq_rejected_lines > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} has failed entries or bad lines; see ctq failed."
      - alert: CtqFullDisk
        expr: ctq_disk_full > 0
        labels: {severity: critical}
        annotations:
          summary: "The disk of ctq's queues on {{ $labels.instance }} is full, so entries can be neither added nor run."
      - alert: CtqMissingDirectory
        expr: ctq_directory_missing > 0
        labels: {severity: critical}
        annotations:
          summary: "ctq's queue directory on {{ $labels.instance }} does not exist; check that its file system is mounted."
      - alert: CtqInvalidConfiguration
        expr: ctq_config_errors > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "ctq's configuration on {{ $labels.instance }} stops the worker; see ctq check."
      - alert: CtqCorruptHistory
        expr: ctq_corrupt_history_segments > 0
        labels: {severity: critical}
        annotations:
          summary: "The history of queue {{ $labels.queue }} is corrupt or incomplete; see ctq verify."
      - alert: CtqUnreadableQueue
        expr: ctq_queue_unreadable > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} cannot be read, so it has no other metrics; ctq status says why."
      # This covers the issues that have no rule of their own, such as a paused task.
      - alert: CtqSeriousIssue
        expr: ctq_serious_issues > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Queue {{ $labels.queue }} has had a serious issue for an hour; see ctq status --check."
      # The textfile collector serves the last file for as long as nothing replaces it.
      - alert: CtqStaleMetrics
        expr: time() - ctq_status_timestamp_seconds > 30 * 60
        labels: {severity: warning}
        annotations:
          summary: "ctq's metrics on {{ $labels.instance }} are over 30 minutes old; run ctq status --prometheus to see why."
      - alert: CtqAbsentMetrics
        expr: absent(ctq_status_timestamp_seconds)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "No machine exports ctq's metrics; check the cron line that writes them."
  # These need the metrics of `ctq report --objects ... --prometheus`, written at least once a day.
  - name: ctq-coverage
    rules:
      - alert: CtqIncompleteCoverage
        expr: ctq_coverage_objects{state!="ok"} > 0
        for: 2d
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects have the state {{ $labels.state }} for task {{ $labels.task }} in {{ $labels.queue }}; see ctq report --objects."
      # A report on an empty inventory prints no metrics.
      - alert: CtqStaleCoverage
        expr: time() - max_over_time(ctq_coverage_timestamp_seconds[7d]) > 2 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The coverage of task {{ $labels.task }} in {{ $labels.queue }} is over 2 days old; run ctq report --objects to see why."
