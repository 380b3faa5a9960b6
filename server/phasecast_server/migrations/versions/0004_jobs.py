"""Create the jobs, datasets and calibrations tables, and add the weights column to models."""

import sqlalchemy as sql
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("models", sql.Column("weights", sql.LargeBinary))
    op.create_table(
        "jobs",
        sql.Column("id", sql.String(32), primary_key=True),
        sql.Column("kind", sql.String(32), nullable=False),
        sql.Column("options", sql.JSON, nullable=False),
        sql.Column("created", sql.Float, nullable=False),
        sql.Column("state", sql.String(16), nullable=False),
        sql.Column("attempt", sql.Integer, nullable=False),
        sql.Column("step", sql.Integer, nullable=False),
        sql.Column("steps", sql.Integer, nullable=False),
        sql.Column("curve", sql.JSON, nullable=False),
        sql.Column("result", sql.JSON, nullable=False),
        sql.Column("error", sql.Text),
    )
    op.create_table(
        "datasets",
        sql.Column("name", sql.String(64), primary_key=True),
        sql.Column("id", sql.String(32), nullable=False),
        sql.Column("pictures", sql.Integer, nullable=False),
        sql.Column("pairs", sql.Integer, nullable=False),
        sql.Column("bytes", sql.BigInteger, nullable=False),
        sql.Column("skipped", sql.JSON, nullable=False),
    )
    op.create_table(
        "calibrations",
        sql.Column("display", sql.String(64), primary_key=True),
        sql.Column("version", sql.Integer, primary_key=True),
        sql.Column("id", sql.String(32), nullable=False, unique=True),
        sql.Column("created", sql.Float, nullable=False),
        sql.Column("active", sql.Boolean, nullable=False),
        sql.Column("bench", sql.JSON, nullable=False),
        sql.Column("report", sql.JSON, nullable=False),
        sql.Column("file", sql.LargeBinary),
    )
