"""What bench/run runs."""
