"""Runs the duckboot command from a checkout: python cli.py --help."""

from duckboot.frontends.commands import main

if __name__ == "__main__":
    main()
