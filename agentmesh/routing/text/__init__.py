"""Reads words alone: markup, courtesies, intent, silence and topics. It knows no agent and no chain."""
