"""Simulated trials, set beside the published figures that the model was fitted to.

Run `python -m stepwire_service.envs.icu.calibration`.
"""
