#!/usr/bin/env bash
# Gives the bundled server its roles, and their present passwords. It may be repeated.
#   berth_admin  the superuser. It has no password, so it logs in only on the socket.
#   berth        the services' login. It owns the database berth, and has no other right.
#   grafana      a login in berth_reader, to which the migrations grant its rights.
set -eo pipefail

run_as() {
    PGOPTIONS='-c default_transaction_read_only=off' psql --no-psqlrc --quiet --set ON_ERROR_STOP=1 --username "$@"
}

# Where berth itself made the server, it is the first superuser, which Postgres cannot demote. So it is renamed, and a
# new berth is given its objects. REASSIGN OWNED refuses to take them from the first superuser.
if ! run_as berth_admin --dbname postgres --command '' 2>/dev/null; then
    run_as berth --dbname berth --single-transaction --file - <<'SQL'
-- A session cannot rename its own role.
CREATE ROLE berth_renamer SUPERUSER;
SET SESSION AUTHORIZATION berth_renamer;
ALTER ROLE berth RENAME TO berth_admin;
SET SESSION AUTHORIZATION berth_admin;
DROP ROLE berth_renamer;
CREATE ROLE berth LOGIN;

SELECT format('ALTER %s %s OWNER TO berth', type, identity)
FROM (SELECT tableoid, oid FROM pg_namespace WHERE nspowner = 'berth_admin'::regrole
      UNION ALL SELECT tableoid, oid FROM pg_class WHERE relowner = 'berth_admin'::regrole AND relkind IN ('r', 'v')
      UNION ALL SELECT tableoid, oid FROM pg_proc WHERE proowner = 'berth_admin'::regrole) AS owned,
     pg_identify_object(tableoid, oid, 0)
WHERE coalesce(schema, name) !~ '^(pg_|information_schema$)'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (owned.tableoid, owned.oid, 'e'))
\gexec
SQL
fi

run_as berth_admin --dbname postgres <<'SQL'
-- A statement that fails would be logged with its password.
SET log_min_error_statement = panic;
\set reader_password ''
\getenv reader_password READER_PASSWORD
\getenv password POSTGRES_PASSWORD

SELECT format('CREATE ROLE %I %s', name, options)
FROM (VALUES ('berth', 'LOGIN'), ('berth_reader', 'NOLOGIN'), ('grafana', 'LOGIN IN ROLE berth_reader'))
     AS wanted (name, options)
WHERE to_regrole(name) IS NULL
\gexec
ALTER ROLE berth_admin PASSWORD NULL;
ALTER ROLE berth PASSWORD :'password';
SELECT format('ALTER ROLE grafana PASSWORD %L', :'reader_password') WHERE :'reader_password' <> ''
\gexec

SELECT 'CREATE DATABASE berth' WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = 'berth')
\gexec
ALTER DATABASE berth OWNER TO berth;
-- A move of history stops the writes to the database that it leaves. This one is in use again.
ALTER DATABASE berth RESET default_transaction_read_only;
SQL
