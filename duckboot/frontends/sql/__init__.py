"""The functions and macros that DuckDB calls: Arrow in, Arrow out."""
