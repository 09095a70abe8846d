"""What the benchmarks of verification share: their pictures, and the grading of pairs."""
