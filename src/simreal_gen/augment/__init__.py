"""What happens to rendered light until it is a stored image. Start at `capture`."""
