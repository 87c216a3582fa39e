"""The training and selection of demonstrators for any task."""
