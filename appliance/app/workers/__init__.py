"""The loop's workers: the thread pool, and the loop-side scheduler of each slow stage."""
