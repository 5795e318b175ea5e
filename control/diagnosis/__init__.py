"""Looking for trouble before a run: `reflexarc check` for a driver, `reflexarc doctor` for the computer."""
