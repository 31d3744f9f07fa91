"""Sorting a card: answers for its photos and videos, a table of them, and copies in class folders."""
