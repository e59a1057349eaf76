.PHONY: test-postgres bench-records

# Starts Debian's PostgreSQL on loopback in a temporary directory, and stops it afterwards.
test-postgres: .venv/.has-dev .venv/.has-postgres
	$(BIN)/python -m tests.records.postgres $(BIN)/pytest tests/records $(ARGS)

bench-records: .venv/.has-dev
	$(BIN)/python -m tests.load.bench_records $(ARGS)
