"""Speech recognition (Vosk) and speech synthesis (Piper)."""
