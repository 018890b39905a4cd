"""Finds what changed in a history, when, and for whom.

The widest explanation is tried first, and taken out of the figures before the next: a rollout of
software, the whole cell, a rail, and then single ports. So one cause gives one finding.
"""
