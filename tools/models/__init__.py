"""The models that the acceptance tools and the benchmark run."""
