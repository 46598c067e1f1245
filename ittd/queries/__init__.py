"""Strategies that choose which samples a human is asked about."""
