"""The Alembic environment, which runs the migrations on the connection that `Store` passes."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
