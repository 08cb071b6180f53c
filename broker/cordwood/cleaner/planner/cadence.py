"""When the cleaner acts on something that is due: at once in exact mode, at Kafka's next check otherwise."""

from dataclasses import dataclass

from cordwood.config import BrokerConfig, TopicConfig


@dataclass(frozen=True, slots=True)
class CheckIntervals:
    started_ms: int | None
    """None if it is not known, as for a copied directory. A check is then taken to come at once."""
    broker: BrokerConfig

    def next_pass(self, due_ms: int, now_ms: int, config: TopicConfig) -> int | None:
        """In Kafka mode strictly later than now, or a check that has just run would run again."""
        return self.acts_at(max(due_ms, now_ms + 1) if config.acts_at_checks else due_ms, config)

    def acts_at(self, due_ms: int, config: TopicConfig) -> int | None:
        """None if it never will."""
        if not config.acts_at_checks:
            return due_ms
        # Kafka leaves a compacted log, retention and all, to its cleaner's loop.
        if config.compact and not self.broker.log_cleaner_enable:
            return None
        if self.started_ms is None:
            return due_ms
        first_ms, period_ms = self.started_ms, max(self.broker.log_cleaner_backoff_ms, 1)
        if not config.compact:
            first_ms += self.broker.log_initial_task_delay_ms
            period_ms = self.broker.log_retention_check_interval_ms
        return first_ms + max(0, -((first_ms - due_ms) // period_ms)) * period_ms
