"""Undoing a rolling shutter and motion blur."""
