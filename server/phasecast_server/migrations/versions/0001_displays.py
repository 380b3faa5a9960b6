"""Create the displays table."""

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "displays",
        sql.Column("name", sql.String(64), primary_key=True),
        sql.Column("bench", sql.JSON, nullable=False),
        sql.Column("method", sql.String(128), nullable=False),
    )
