"""The pages. Each is rendered on the server, and works without scripts."""
