"""The shard format, its loader, readers of real image sets, and exports."""
