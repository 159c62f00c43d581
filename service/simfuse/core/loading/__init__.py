"""Parse raw rows into typed tuples, and build cohorts from them."""
