"""The likelihood of several traits together."""
