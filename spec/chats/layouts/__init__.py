"""Reads a chat in any common layout into OpenAI's form, and says which turns give no label."""
