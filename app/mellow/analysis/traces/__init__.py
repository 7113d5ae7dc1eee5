"""Traces as trees."""
