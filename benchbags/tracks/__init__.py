"""Tracks, which define an agent's inputs and its scoring. To add one, subclass `Track` and list it in `TRACKS`."""

from benchbags.tracks import credit, curation, imitation, interactive, offline, online
from benchbags.tracks.track import Track

TRACKS: dict[str, type[Track]] = {
    "imitation": imitation.Imitation,
    "online": online.Online,
    "offline": offline.Offline,
    "credit": credit.Credit,
    "interactive": interactive.Interactive,
    "curation": curation.Curation,
}
DEFAULT_TRACK = "imitation"
"""The track of a suite file that names none, and of a function whose name is no track's entry point."""
