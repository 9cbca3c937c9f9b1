"""The verbs that are built on the engine: check, power and sketch."""
