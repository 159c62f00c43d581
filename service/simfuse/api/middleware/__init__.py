"""Processing that applies to every request before its route runs."""
