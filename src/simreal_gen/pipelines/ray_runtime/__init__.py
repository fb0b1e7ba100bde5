"""Pools of workers on Ray, on one machine or a cluster, and the `ray.` keys."""
