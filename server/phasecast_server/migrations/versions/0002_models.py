"""Create the table of uploaded models."""

import sqlalchemy as sql
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "models",
        sql.Column("name", sql.String(64), primary_key=True),
        sql.Column("version", sql.Integer, primary_key=True),
        sql.Column("card", sql.JSON, nullable=False),
        sql.Column("sha256", sql.String(64), nullable=False),
        sql.Column("bytes", sql.Integer, nullable=False),
        sql.Column("file", sql.LargeBinary),
    )
