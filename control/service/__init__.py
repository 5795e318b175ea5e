"""The arbiter's process: it answers requests, carries out the rules, and supervises the other processes."""
