"""The model of several traits, or of one trait in several environments."""
