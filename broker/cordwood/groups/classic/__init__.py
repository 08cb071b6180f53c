"""Groups that rebalance by JoinGroup and SyncGroup."""
