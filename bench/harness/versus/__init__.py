"""Lookalike beside the same service in Rust and in Go."""
