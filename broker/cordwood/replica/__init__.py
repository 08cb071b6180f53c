"""The partitions on this broker: their logs, their roles, and the high watermark."""
