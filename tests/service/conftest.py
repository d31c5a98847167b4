from databases import postgres, postgres_url, redis, start_redis, store_url  # noqa: F401
from stack import launch  # noqa: F401
