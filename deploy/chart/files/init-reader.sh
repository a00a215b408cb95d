#!/bin/sh
# Run once by the Postgres image, on a new database. Berth's migrations grant berth_reader its rights.
psql --set ON_ERROR_STOP=1 --username "$POSTGRES_USER" --dbname "$POSTGRES_DB" <<'SQL'
\set password ''
\getenv password READER_PASSWORD
CREATE ROLE berth_reader NOLOGIN;
CREATE ROLE grafana LOGIN PASSWORD :'password' IN ROLE berth_reader;
SQL
