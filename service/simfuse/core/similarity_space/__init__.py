"""The two-dimensional similarity space (2DSS) of Ali, Neagu and Trundle."""
