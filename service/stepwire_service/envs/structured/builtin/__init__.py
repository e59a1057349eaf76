"""The built-in source of tasks: seeded schemas, with records and the facts behind them."""
