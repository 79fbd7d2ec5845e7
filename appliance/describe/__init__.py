"""Referring expression generation: from a scene and a target to phrases that identify the target."""
