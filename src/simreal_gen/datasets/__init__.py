"""The shard format, its writer and loader, readers of real sets, and exports."""
