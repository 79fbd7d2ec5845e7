"""Persistent state: bundles, settings, calibration and the journal."""
