"""Builds twins, prompts and warm-up chats from BFCL, When2Call and chats."""
