"""The JSON routes, with which clients of OpenDataOpsEnv play `dataops` unchanged."""
