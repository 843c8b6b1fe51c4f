"""Speed, memory, error rates and accuracy. `python -m benchmarks` measures them all."""
