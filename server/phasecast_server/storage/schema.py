"""The database's tables. DBOS manages its own tables in the same database."""

import sqlalchemy as sql

SCHEMA = sql.MetaData()
DISPLAYS = sql.Table(
    "displays",
    SCHEMA,
    sql.Column("name", sql.String(64), primary_key=True),
    sql.Column("bench", sql.JSON, nullable=False),
    sql.Column("method", sql.String(128), nullable=False),
    sql.Column("alignment", sql.JSON, nullable=False, server_default="{}"),
    sql.Column("server", sql.String(128)),  # the owning server, in a shared store
)
MODELS = sql.Table(
    "models",
    SCHEMA,
    sql.Column("name", sql.String(64), primary_key=True),
    sql.Column("version", sql.Integer, primary_key=True),
    sql.Column("card", sql.JSON, nullable=False),
    sql.Column("sha256", sql.String(64), nullable=False),
    sql.Column("bytes", sql.Integer, nullable=False),
    sql.Column("file", sql.LargeBinary),  # None once it is deleted
    sql.Column("weights", sql.LargeBinary),  # if a job trained it
)
JOBS = sql.Table(
    "jobs",
    SCHEMA,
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
    sql.Column("worker", sql.String(128)),
    sql.Column("bytes", sql.BigInteger, nullable=False, server_default="0"),
)
DATASETS = sql.Table(
    "datasets",
    SCHEMA,
    sql.Column("name", sql.String(64), primary_key=True),
    sql.Column("id", sql.String(32), nullable=False),
    sql.Column("pictures", sql.Integer, nullable=False),
    sql.Column("pairs", sql.Integer, nullable=False),
    sql.Column("bytes", sql.BigInteger, nullable=False),
    sql.Column("skipped", sql.JSON, nullable=False),
)
CALIBRATIONS = sql.Table(
    "calibrations",
    SCHEMA,
    sql.Column("display", sql.String(64), primary_key=True),
    sql.Column("version", sql.Integer, primary_key=True),
    sql.Column("id", sql.String(32), nullable=False, unique=True),
    sql.Column("created", sql.Float, nullable=False),
    sql.Column("active", sql.Boolean, nullable=False),
    sql.Column("bench", sql.JSON, nullable=False),
    sql.Column("report", sql.JSON, nullable=False),
    sql.Column("file", sql.LargeBinary),  # None once it is deleted
)
LENSES = sql.Table(
    "lenses",
    SCHEMA,
    sql.Column("name", sql.String(64), primary_key=True),
    sql.Column("id", sql.String(32), nullable=False),
    sql.Column("report", sql.JSON, nullable=False),
    sql.Column("bytes", sql.Integer, nullable=False),
    sql.Column("file", sql.LargeBinary, nullable=False),
    sql.Column("decoder", sql.LargeBinary, nullable=False),  # as ONNX
)
TOKENS = sql.Table(
    "tokens",
    SCHEMA,
    sql.Column("name", sql.String(64), primary_key=True),
    sql.Column("sha256", sql.String(64), nullable=False, unique=True),
    sql.Column("role", sql.String(16), nullable=False),
    sql.Column("display", sql.String(64)),
    sql.Column("created", sql.Float, nullable=False),
)
NODES = sql.Table(
    "nodes",
    SCHEMA,
    sql.Column("name", sql.String(128), primary_key=True),
    sql.Column("role", sql.String(16), nullable=False),
    sql.Column("url", sql.Text),
    sql.Column("device", sql.Text, nullable=False),
    sql.Column("expires", sql.Float, nullable=False),
)
# Its single row is the store id, which store.json repeats in the file store.
STORE_IDS = sql.Table("stamps", SCHEMA, sql.Column("id", sql.String(32), primary_key=True))


def select_next_version(
    table: sql.Table, condition: sql.ColumnElement[bool]
) -> sql.ScalarSelect[int]:
    """Return a subquery for the next version number among the rows that match `condition`.

    Use it in an exclusive transaction, since all servers and workers add versions.
    """
    last_version = sql.func.coalesce(sql.func.max(table.c.version), 0)
    return sql.select(last_version + 1).where(condition).scalar_subquery()
