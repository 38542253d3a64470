"""The PostgreSQL store. Each home has a schema of its own. Only `place` works without psycopg."""
