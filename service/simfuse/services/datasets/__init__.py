"""Read and write datasets, elements and objects."""
