"""PostgreSQL and TimescaleDB as a store's database. Needs the extra `postgres`."""
