"""The same jobs in other libraries, at their best settings."""
