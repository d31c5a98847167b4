-- Run once, by psql as the superuser. The backend owns the store, and Grafana can only read it.
\set store_password `cat "${SECRETS:-/run/secrets}/store_password"`
\set reader_password `cat "${SECRETS:-/run/secrets}/reader_password"`
CREATE ROLE backend LOGIN PASSWORD :'store_password';
CREATE ROLE reader LOGIN PASSWORD :'reader_password';
CREATE DATABASE fleetdrill OWNER backend;
\connect fleetdrill
ALTER DEFAULT PRIVILEGES FOR ROLE backend GRANT USAGE ON SCHEMAS TO reader;
ALTER DEFAULT PRIVILEGES FOR ROLE backend GRANT SELECT ON TABLES TO reader;
