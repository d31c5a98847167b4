from databases import postgres, postgres_url, redis, start_redis  # noqa: F401
from stack import launch  # noqa: F401
from their_side import brisk_options, their_backend  # noqa: F401
