"""The shard format, its writer and loader, and readers of real sets."""
