"""What the metrics report."""
