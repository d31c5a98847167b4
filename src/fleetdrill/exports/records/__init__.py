"""The cold-chain record: what each probe read, day by day."""
