"""Generate cases from documents or tools, and derive variations of existing ones."""
