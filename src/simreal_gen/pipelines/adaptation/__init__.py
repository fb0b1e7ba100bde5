"""The parts of `adapt`. Workers import `probing`, so nothing is imported here."""
