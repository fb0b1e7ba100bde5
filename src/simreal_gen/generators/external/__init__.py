"""What back ends that run in a child process share."""
