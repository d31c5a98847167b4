from databases import postgres, postgres_url  # noqa: F401
