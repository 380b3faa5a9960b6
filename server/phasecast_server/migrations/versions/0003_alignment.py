"""Add the alignment column to displays."""

import sqlalchemy as sql
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column(
        "displays", sql.Column("alignment", sql.JSON, nullable=False, server_default="{}")
    )
