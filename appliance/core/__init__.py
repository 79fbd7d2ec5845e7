"""Types that the other packages share: scenes, events, records, device interfaces and errors."""
