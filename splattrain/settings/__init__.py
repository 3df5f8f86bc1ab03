"""The settings of a run: their declarations, config files, and the migration of stored settings."""
