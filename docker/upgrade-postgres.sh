#!/usr/bin/env bash
# Copies the database at $1 into a new Postgres cluster at $PGDATA. The source is only read.
# The cluster gets its final name last, so an interrupted run leaves nothing that could start.
set -euo pipefail
source_url=$1
staging=$PGDATA.incomplete

if [ -s "$PGDATA/PG_VERSION" ]; then
  echo "$PGDATA already holds a database. Nothing was changed."
  exit
fi

rm -rf "$staging"
initdb -D "$staging" -U phasecast -E UTF8 --auth-local=trust --auth-host=scram-sha-256 \
  --pwfile <(printf '%s\n' "$PGPASSWORD") >/dev/null
echo "host all all all scram-sha-256" >>"$staging/pg_hba.conf"
echo "listen_addresses = '*'" >>"$staging/postgresql.conf"

sockets=$(mktemp -d)
pg_ctl -D "$staging" -s -w -l "$sockets/log" -o "-h '' -k $sockets" start
stop_server() { pg_ctl -D "$staging" -s -w stop && rm -rf "$sockets"; }
trap stop_server EXIT
pg_dump --format custom "$source_url" |
  pg_restore --exit-on-error --create -h "$sockets" -U phasecast -d postgres
trap - EXIT
stop_server

mv -T "$staging" "$PGDATA"
echo "The database is now in $PGDATA. The old files are still in place."
