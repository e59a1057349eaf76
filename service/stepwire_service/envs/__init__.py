"""The environments that ship with Stepwire."""
