"""Decision trees in the style of C5.0: growing, pruning and conversion to rules."""
