"""Learn nouns and colours from the owner's lessons."""
