"""The pictures and the methods that the accuracy benchmarks compare."""
