"""The other ways in: SQL functions and the command line."""
