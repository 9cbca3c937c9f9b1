"""The readout of an experiment: its checks, verdicts and decisions."""
