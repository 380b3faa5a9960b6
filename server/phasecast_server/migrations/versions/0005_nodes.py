"""Add the nodes, tokens and store id tables, and the columns that a shared store needs."""

import sqlalchemy as sql
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("displays", sql.Column("server", sql.String(128)))
    op.add_column("jobs", sql.Column("worker", sql.String(128)))
    op.add_column("jobs", sql.Column("bytes", sql.BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "nodes",
        sql.Column("name", sql.String(128), primary_key=True),
        sql.Column("role", sql.String(16), nullable=False),
        sql.Column("url", sql.Text),
        sql.Column("device", sql.Text, nullable=False),
        sql.Column("expires", sql.Float, nullable=False),
    )
    op.create_table(
        "tokens",
        sql.Column("name", sql.String(64), primary_key=True),
        sql.Column("sha256", sql.String(64), nullable=False, unique=True),
        sql.Column("role", sql.String(16), nullable=False),
        sql.Column("display", sql.String(64)),
        sql.Column("created", sql.Float, nullable=False),
    )
    op.create_table("stamps", sql.Column("id", sql.String(32), primary_key=True))
