"""What a run works with while it runs: the sync and async drivers, deadlines, limits and its context."""
