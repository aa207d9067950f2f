"""The database: tables, transactions, migrations and stored snapshots."""
