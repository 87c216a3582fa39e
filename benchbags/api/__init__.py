"""The Python verbs. They resolve users' names and hand the work to the layers below."""
