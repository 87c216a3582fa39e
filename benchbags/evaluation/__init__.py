"""Evaluates agents. `scheduler.py` has the flow: plan, look up the run cache, execute, merge."""
