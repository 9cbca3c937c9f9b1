"""Plugins that other tools load by name. Each needs its optional extra.

- `dbt.py` lets dbt's SQL models call the `boot_` functions.
"""
