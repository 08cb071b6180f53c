# Add this file to `rule_files` in prometheus.yml, and scrape every broker.
groups:
  - name: cordwood-loss
    rules:
      - alert: CordwoodGroupWillLoseRecords
        expr: cordwood_group_time_to_limit_seconds < 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.group }} loses unread records of {{ $labels.topic }} in
            {{ $value | humanizeDuration }}, by {{ $labels.limit }}.
          description: >-
            Let it catch up, or raise that limit. `cordwood explain --group` prints the command.
      - alert: CordwoodGroupHasLittleHeadroom
        expr: |
          cordwood_group_headroom_bytes
            < on (instance, topic, partition) group_left () 0.1 * cordwood_log_size_bytes
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanize1024 }}B more, and {{ $labels.limit }} removes records of {{ $labels.topic }}
            that group {{ $labels.group }} has not read.
          description: >-
            One burst is enough, whatever the recent rate. Let it catch up, or raise that limit.
      - alert: CordwoodGroupLostRecords
        # `increase` misses a series that begins with its first loss.
        expr: |
          increase(cordwood_expired_unread_records_total[10m]) > 0
            or (cordwood_expired_unread_records_total > 0 unless cordwood_expired_unread_records_total offset 10m)
        labels: {severity: critical}
        annotations:
          summary: >-
            Group {{ $labels.group }} lost unread records of {{ $labels.topic }}.
          description: >-
            `cordwood history` says which, and `cordwood undo --list` whether they can come back.
      - alert: CordwoodRecordsExpiredOnArrival
        expr: |
          increase(cordwood_expired_on_arrival_records_total[10m]) > 0
            or (cordwood_expired_on_arrival_records_total > 0 unless cordwood_expired_on_arrival_records_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: >-
            Records of {{ $labels.topic }} were past retention.ms when they arrived.
          description: >-
            Fix the producer's timestamps, or set cordwood.retention.clock=arrival.
      - alert: CordwoodHoldNearlyFull
        expr: cordwood_log_hold_fullness_ratio > 0.8
        labels: {severity: warning}
        annotations:
          summary: >-
            Held records fill {{ $value | humanizePercentage }} of a size limit of {{ $labels.topic }}.
          description: >-
            Writes are refused at the limit. `cordwood explain` names the slowest group.
      - alert: CordwoodHoldGaveWay
        expr: |
          increase(cordwood_hold_overflow_records_total[10m]) > 0
            or (cordwood_hold_overflow_records_total > 0 unless cordwood_hold_overflow_records_total offset 10m)
        labels: {severity: critical}
        annotations:
          summary: >-
            A size limit removed held records of {{ $labels.topic }}.
          description: >-
            Raise the limit, or set cordwood.retention.hold.overflow=refuse.
      - alert: CordwoodHoldUnknown
        expr: cordwood_log_hold_known == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The positions of the groups that hold {{ $labels.topic }} are unknown.
          description: >-
            Nothing is removed from it until their coordinators answer.
  - name: cordwood-health
    rules:
      - alert: CordwoodBrokerDown
        expr: up == 0 and on (job, instance) last_over_time(cordwood_info[1d])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} does not answer.
          description: >-
            Read its log, and start it again.
      - alert: CordwoodPartitionsOffline
        expr: cordwood_offline_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value }} partitions have no leader.
          description: >-
            Start the brokers that hold them.
      - alert: CordwoodPartitionsUnderReplicated
        expr: sum by (job, instance) (cordwood_partition_under_replicated) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} partitions led by {{ $labels.instance }} lack a replica.
          description: >-
            A broker is down, behind, or out of space.
      - alert: CordwoodMetadataDisconnected
        expr: cordwood_metadata_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} cannot use etcd.
          description: >-
            Elections and retention have stopped.
      - alert: CordwoodCleanerFailing
        expr: |
          cordwood_cleaner_up == 0
            or cordwood_cleaner_failing_partitions > 0
            or cordwood_cleaner_delay_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Limits are not being applied on {{ $labels.instance }}.
          description: >-
            Its log and `cordwood explain` give the error.
      - alert: CordwoodDiskFull
        expr: cordwood_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} refuses writes for lack of space.
          description: >-
            Delete data, give a topic a limit, or raise cordwood.disk.budget.
      - alert: CordwoodDiskNearlyFull
        expr: cordwood_disk_free_bytes < 0.1 * cordwood_disk_total_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The disk of {{ $labels.instance }} has {{ $value | humanize1024 }}B left.
          description: >-
            Set cordwood.disk.budget, or free space.
      - alert: CordwoodReplicaDamaged
        expr: cordwood_replica_damaged == 1 or cordwood_replica_offline == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            A replica of {{ $labels.topic }} on {{ $labels.instance }} is damaged or offline.
          description: >-
            Check the disk, and run `cordwood verify`.
      - alert: CordwoodErasurePending
        expr: cordwood_erasures_pending > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            Erased records are still on a broker that is away or failing.
          description: >-
            `cordwood history` shows the erasure.
      - alert: CordwoodTombstonesHeldBack
        expr: cordwood_log_tombstone_holdback_offsets > 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: >-
            A replica of {{ $labels.topic }} has kept tombstones from going for a day.
          description: >-
            Start the broker that is away.
      - alert: CordwoodRemovalPaused
        expr: count by (job, instance) (cordwood_log_removal_paused == 1)
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: >-
            Removal has been paused for a day on {{ $labels.instance }}.
          description: >-
            Its disk only fills. Set cordwood.removal.paused=false when you are done.
