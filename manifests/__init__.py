"""Manifests that ship with studyctl."""
