"""Contacts, RecCut, the merging of its domains, and domains from coordinates."""
