"""Plugins that other tools load by name. Each needs its optional extra."""
