"""Create the lenses table."""

import sqlalchemy as sql
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "lenses",
        sql.Column("name", sql.String(64), primary_key=True),
        sql.Column("id", sql.String(32), nullable=False),
        sql.Column("report", sql.JSON, nullable=False),
        sql.Column("bytes", sql.Integer, nullable=False),
        sql.Column("file", sql.LargeBinary, nullable=False),
        sql.Column("decoder", sql.LargeBinary, nullable=False),
    )
