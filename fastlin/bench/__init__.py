"""Problems and rival solvers for benchmarks."""
