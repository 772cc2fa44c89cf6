"""Providers for evaluation harnesses: `inspect` and `harbor`, each of which needs the extra of that name."""
