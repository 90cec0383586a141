"""The operations, a folder each: its problems, and how it reads a call."""
