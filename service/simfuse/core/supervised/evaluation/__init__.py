"""Classification metrics and the detection of label leakage."""
