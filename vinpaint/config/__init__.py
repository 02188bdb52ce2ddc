"""Option dataclasses and parsers of option values. `--help` imports this package, so it loads no numerical library."""
