"""State keys and their types, the stored encoding, and the ledger of a run."""
