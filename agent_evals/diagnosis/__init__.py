"""Find the step at which each failed trial went wrong, and group the failures by cause."""
