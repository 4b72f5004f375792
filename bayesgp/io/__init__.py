"""Files to tables and back, with no statistics."""
