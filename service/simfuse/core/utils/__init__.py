"""General helpers that do not depend on cohorts: arrays, compilation, threads and serialization."""
