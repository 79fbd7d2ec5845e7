"""Drivers for the camera, microphone, speaker, buttons and LED, and their recorded counterparts."""
